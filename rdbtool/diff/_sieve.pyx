"""Skips the equal elements of two large values, so that only the others become Python objects.

The name of an element chooses one of a fixed number of cells. The cell gains the hash of each of its elements
in one value, and loses that of each in the other. So a cell that ends at zero holds the same elements on both
sides, in whatever order. The hash key is a secret, so that is wrong only once in 2**64.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

from rdbkit.kernels._buffer cimport Buffer, Spool, drain_if_full, put, room
from rdbkit.kernels._keyed_hashes cimport keyed_mix, lane
from rdbkit.kernels._span cimport Item, item_bytes, spell
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, Id
from rdbkit.rdb.read._packed cimport Decoder

import os
import struct

cdef enum:
    MOST_CELLS = 1 << 15  # These fit in the processor's cache.
    FULL_PART = 1 << 30  # A decoder with this weight ends its part.

cdef uint64_t SECRETS[4]
SECRETS[:] = struct.unpack("<4Q", os.urandom(32))


cdef inline uint64_t mix(uint64_t a, uint64_t b) noexcept nogil:
    return keyed_mix(a, b, SECRETS)


cdef inline uint64_t hash_of(Item* item, uint64_t salt) noexcept nogil:
    spell(item)
    return lane(item.data, item.size, salt, SECRETS)


@cython.final
cdef class Sieve:
    cdef Buffer cells
    cdef uint64_t count
    cdef readonly double open_share  # About this share of the elements passes.

    def __init__(self, a, b, uint64_t elements, *, bint with_deadlines):
        cdef size_t number, differing = 0
        self.cells, self.count = Buffer(), 1
        while self.count < min(elements, <uint64_t>MOST_CELLS):
            self.count *= 2
        memset(room(self.cells, 8 * self.count), 0, 8 * self.count)
        for packed, sign in ((a, 1), (b, -1)):
            for _ in packed.parts(decoder=_Sifter(self, sign, with_deadlines)):
                pass
        for number in range(self.count):
            differing += (<uint64_t*>self.cells.data)[number] != 0
        self.open_share = <double>differing / self.count

    def parts_of(self, packed):
        """Yields the parts of one of the two values, without most of the elements that the other has too."""
        return packed.parts(decoder=_Sifter(self, 0, False))


@cython.final
cdef class _Sifter(Decoder):
    """Adds the elements to the cells with a sign. With a sign of 0, it decodes those of the open cells."""

    cdef Sieve sieve
    cdef uint64_t* cells
    cdef uint64_t mask
    cdef uint64_t sign
    cdef bint with_deadlines
    cdef uint64_t* entry_cell
    cdef uint64_t entry_hash
    cdef uint64_t group_hash
    cdef uint64_t consumer_hash

    def __init__(self, Sieve sieve not None, int64_t sign, bint with_deadlines):
        Decoder.__init__(self)
        self.sieve, self.cells, self.mask = sieve, <uint64_t*>sieve.cells.data, sieve.count - 1
        self.sign, self.with_deadlines = <uint64_t>sign, with_deadlines

    cdef inline bint passes(self, uint64_t name, uint64_t content) noexcept nogil:
        self.cells[name & self.mask] += self.sign * content
        return not self.sign and self.cells[name & self.mask]

    cdef int element(self, Item* item) except -1 nogil:
        cdef uint64_t name = hash_of(item, 0)
        if self.passes(name, mix(name, 0)):
            Decoder.element(self, item)

    cdef int member_deadline(self, Item* member, int64_t deadline) except -1 nogil:
        cdef uint64_t name = hash_of(member, 0)
        if self.passes(name, mix(mix(name, 1), deadline) * self.with_deadlines):
            Decoder.member_deadline(self, member, deadline)

    cdef int field(self, Item* field, Item* value, int64_t deadline) except -1 nogil:
        cdef uint64_t name = hash_of(field, 0), content = hash_of(value, name) if self.sign else 0
        if deadline != NO_DEADLINE and self.with_deadlines:
            content += mix(mix(name, 1), deadline)
        if self.passes(name, content):
            Decoder.field(self, field, value, deadline)

    cdef int scored(self, Item* member, double score) except -1 nogil:
        cdef uint64_t name = hash_of(member, 0), bits
        memcpy(&bits, &score, 8)
        if self.passes(name, mix(name, bits)):
            Decoder.scored(self, member, score)

    cdef int slot(self, uint64_t index, Item* value) except -1 nogil:
        cdef uint64_t name = mix(index, 0)
        if self.passes(name, hash_of(value, name) if self.sign else 0):
            Decoder.slot(self, index, value)

    cdef int entry(self, Id id) except -1 nogil:
        self.entry_hash = mix(id.ms, id.seq)
        self.entry_cell = self.cells + (self.entry_hash & self.mask)
        if self.passes(self.entry_hash, mix(self.entry_hash, 0)):
            Decoder.entry(self, id)

    cdef int entry_field(self, Item* name, Item* value) except -1 nogil:
        if self.sign:
            self.entry_hash = hash_of(value, hash_of(name, self.entry_hash))
            self.entry_cell[0] += self.sign * self.entry_hash
        elif self.entry_cell[0]:
            Decoder.entry_field(self, name, value)

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 with gil:
        self.group_hash = lane(name, len(name), 0, SECRETS)
        Decoder.group(self, name, last_id, entries_read)

    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 nogil:
        cdef uint64_t name = self.pending_name(id)
        if self.passes(name, mix(name, mix(delivered_at_ms, delivery_count))):
            Decoder.pending(self, id, delivered_at_ms, delivery_count)

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 with gil:
        self.consumer_hash = lane(name, len(name), 1, SECRETS)
        Decoder.consumer(self, name, seen_at_ms, active_at_ms)

    cdef int owned(self, Id id) except -1 nogil:
        cdef uint64_t name = self.pending_name(id)
        if self.passes(name, mix(name, self.consumer_hash)):
            Decoder.owned(self, id)

    cdef int nacked(self, Id id) except -1 with gil:
        """All of these are decoded, since each is shown with its rank."""
        cdef uint64_t name = self.pending_name(id)
        self.passes(name, mix(mix(name, 2), len(self.current.nacked)))
        Decoder.nacked(self, id)

    cdef inline uint64_t pending_name(self, Id id) noexcept nogil:
        return mix(self.group_hash, mix(id.ms, id.seq))


@cython.final
cdef class _Hasher(Decoder):
    cdef Spool hashes

    cdef int element(self, Item* item) except -1 nogil:
        cdef uint64_t hashed = hash_of(item, 0)
        put(self.hashes, &hashed, 8)
        drain_if_full(self.hashes)


def hashes_of(packed):
    """Returns eight bytes for each element of a list."""
    cdef _Hasher hasher = _Hasher()
    hasher.hashes = Spool()
    next(packed.parts(decoder=hasher))
    return hasher.hashes.finish()


@cython.final
cdef class _Picker(Decoder):
    cdef object positions
    cdef uint64_t at
    cdef uint64_t wanted

    cdef int element(self, Item* item) except -1 with gil:
        if self.at == self.wanted:
            self.elements.append(item_bytes(item))
            if (following := next(self.positions, None)) is None:
                self.weight = FULL_PART
            else:
                self.wanted = following
        self.at += 1


def picked(packed, positions):
    """Returns the elements of a list at these ascending positions, and reads no further than the last."""
    cdef _Picker picker = _Picker()
    picker.positions = iter(positions)
    picker.wanted = next(picker.positions)
    return next(packed.parts(decoder=picker))


def unequal_positions(bytes a not None, bytes b not None):
    """Compares hashes in pairs, as far as both have them."""
    cdef const char* first = a
    cdef const char* second = b
    cdef size_t at, count = min(len(a), len(b)) // 8
    return [at for at in range(count) if memcmp(first + 8 * at, second + 8 * at, 8)]
