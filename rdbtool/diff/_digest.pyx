"""Reduces a value to a 64-bit digest that does not depend on its encoding.

Equal digests end the comparison of a key, so everything that facets.py compares must count here. The hash key
is a secret, so any two different values collide only once in 2**64.
"""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

from rdbkit.kernels._keyed_hashes cimport keyed_mix, lane
from rdbkit.kernels._span cimport Item, left_in, spell
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.grammar._visitor cimport KIND_LIST, NO_DEADLINE, StreamState, has_metadata, is_opaque

import os
import struct

from rdbkit.kernels._buffer import chunks_of
from rdbkit.rdb.payload import metadata_record

SECRET_BYTES = 48
_PROCESS_SECRET = os.urandom(SECRET_BYTES)

cdef enum:
    FIELD_DEADLINE = 1
    LAST_ID
    COUNTERS
    GROUP
    ENTRIES_READ
    PENDING
    CONSUMER
    SEEN
    ACTIVE
    OWNED
    NACKED
    LIMITS
    PRODUCED
    REPEATS
    EVICTION
    NO_EVICT
    METADATA


cdef inline uint64_t mix(Digester owner, uint64_t a, uint64_t b) noexcept nogil:
    return keyed_mix(a, b, owner.secrets)


cdef inline uint64_t hash_of(Digester owner, Item* item, uint64_t salt) noexcept nogil:
    spell(item)
    return lane(item.data, item.size, salt, owner.secrets)


cdef inline uint64_t hash_bytes(Digester owner, bytes data, uint64_t salt) except? 0:
    return lane(data, len(data), salt, owner.secrets)


cdef int add_body(Digester owner, Head head) except -1 with gil:
    for chunk in chunks_of(head.body):
        owner.total = hash_bytes(owner, chunk, owner.total)


cdef class Digester(Visitor):
    """Parts are summed, so their order counts only where `place` is fed into them.

    `with_counters` takes in the bookkeeping of streams that is not a time. Digests of different processes can
    be compared only if they are given the same `secret`.
    """

    def __init__(self, *, bint with_ttls, bint with_bookkeeping, bint with_counters=False, bytes secret=None):
        self.with_ttls, self.with_bookkeeping = with_ttls, with_bookkeeping
        self.with_counters = with_counters or with_bookkeeping
        self.secrets = struct.unpack("<6Q", secret or _PROCESS_SECRET)
        self.wants_content = self.wants_module_body = True
        self.modules = ModuleReader()

    cdef bint shares_value(self, Head head) except -1:
        """A helper could not know the index of a list's element."""
        return not self.is_ordered

    cdef int resume_key(self, Head head) except -1:
        return self.begin_key(head)

    cdef bint absorb_elements(self, Visitor helper, Head part) except -1:
        self.total += (<Digester?>helper).total
        return True

    cdef void add(self, uint64_t what, uint64_t a, uint64_t b) noexcept nogil:
        self.total += mix(self, mix(self, what, a), b)

    cdef void add_id(self, uint64_t what, Id id, uint64_t b) noexcept nogil:
        self.add(what, mix(self, id.ms, id.seq), b)

    cdef int begin_key(self, Head head) except -1 nogil:
        self.total = self.place = 0
        self.is_ordered = head.encoding.kind == KIND_LIST

    cdef uint64_t digest(self, Head head) except? -1 nogil:
        """Returns the digest of the key that has just ended."""
        if is_opaque(head) and self.wants_span:
            self.total = lane(head.span.at, left_in(&head.span), self.total, self.secrets)
        elif is_opaque(head):
            add_body(self, head)
        return self.conclude(head)

    cdef uint64_t conclude(self, Head head) except? -1 nogil:
        """Adds what a key has besides its value."""
        if has_metadata(head):
            with gil:
                self.add(METADATA, hash_bytes(self, metadata_record(head.metadata), 0), 0)
        if head.no_evict:
            self.add(NO_EVICT, 0, 0)
        if self.with_bookkeeping:
            self.add(EVICTION, head.idle_seconds, head.frequency)
        return mix(self, self.total, mix(self, head.encoding.kind, head.next_index))

    cdef int element(self, Item* item) except -1 nogil:
        self.place += self.is_ordered
        self.total += hash_of(self, item, self.place)

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 nogil:
        cdef uint64_t of_name = hash_of(self, name, self.place)
        self.total += hash_of(self, value, of_name)
        if deadline != NO_DEADLINE and self.with_ttls:
            self.add(FIELD_DEADLINE, of_name, deadline)

    cdef int member_deadline(self, Item* name, int64_t deadline) except -1 nogil:
        if self.with_ttls:
            self.add(FIELD_DEADLINE, hash_of(self, name, 0), deadline)

    cdef int path(self, Item* name) except -1 nogil:
        self.place = hash_of(self, name, 1)

    cdef int scored(self, Item* member, double score) except -1 nogil:
        cdef uint64_t bits = 0  # Servers turn -0 into 0 in only one encoding.
        if score != 0:
            memcpy(&bits, &score, 8)
        self.total += hash_of(self, member, bits)

    cdef int slot(self, uint64_t index, Item* value) except -1 nogil:
        self.total += hash_of(self, value, index)

    cdef int module(self, Head head, object cursor) except -1 nogil:
        self.modules.read(head.module_id, <Cursor>cursor, None)

    cdef int entry(self, Id id) except -1 nogil:
        self.place = mix(self, id.ms, id.seq)
        self.total += self.place

    cdef int entry_field(self, Item* name, Item* value) except -1 nogil:
        self.place = hash_of(self, value, hash_of(self, name, self.place))
        self.total += self.place

    cdef int stream_state(self, StreamState* state) except -1 nogil:
        self.add_id(LAST_ID, state.last_id, 0)
        if self.with_counters:
            self.add_id(COUNTERS, state.max_deleted_id, state.entries_added)

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 with gil:
        self.place = hash_bytes(self, name, 0)
        self.add_id(GROUP, last_id, self.place)
        if self.with_counters and entries_read is not None:
            self.add(ENTRIES_READ, entries_read, self.place)

    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 nogil:
        self.add_id(PENDING, id, mix(self, self.place, mix(self, delivered_at_ms, delivery_count)))

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 with gil:
        self.owner = hash_bytes(self, name, self.place)
        self.add(CONSUMER, self.owner, 0)
        if self.with_bookkeeping:
            self.add(SEEN, self.owner, seen_at_ms)
            if active_at_ms is not None:
                self.add(ACTIVE, self.owner, <int64_t>active_at_ms)

    cdef int owned(self, Id id) except -1 nogil:
        self.add_id(OWNED, id, self.owner)

    cdef int nacked(self, Id id) except -1 nogil:
        self.place = mix(self, self.place, 1)  # The order counts, since they are delivered again in it.
        self.add_id(NACKED, id, self.place)

    cdef int idempotency(self, uint64_t duration_seconds, uint64_t max_size) except -1 nogil:
        if duration_seconds != 100 or max_size != 100:  # A stream from an older server gets these defaults.
            self.add(LIMITS, duration_seconds, max_size)

    cdef int producer(self, bytes name) except -1 with gil:
        self.owner = hash_bytes(self, name, 0)

    cdef int produced(self, bytes idempotent_id, Id id) except -1 with gil:
        self.add_id(PRODUCED, id, hash_bytes(self, idempotent_id, self.owner))

    cdef int end_idempotency(self, uint64_t added, uint64_t duplicates) except -1 nogil:
        if self.with_counters and (added or duplicates):
            self.add(REPEATS, added, duplicates)
