"""Checks each key in depth and records its position. A key is identified by its number in this index."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memset

from rdbkit.kernels._buffer cimport Buffer, put, room
from rdbkit.kernels._fingerprints cimport Fingerprint, fingerprint, mix, same
from rdbkit.kernels._span cimport item_bytes
from rdbkit.rdb.grammar._cursor cimport Cursor, offset_of
from rdbkit.rdb.grammar._visitor cimport NO_CONTAINER, NO_DEADLINE, Head, Visitor
from rdbkit.rdb.read._checks cimport Checker

from rdbkit.errors import Damaged, Error
from rdbkit.rdb.functions import check_function
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.read._records import Record
from rdbkit.values import Function

cdef enum:
    BULKY_BYTES = 1024
    EMPTY_RECORD_BYTES = 3

cdef struct Entry:
    uint64_t offset
    uint64_t end
    Fingerprint name
    uint32_t db


@cython.final
cdef class Index(Checker):
    """`faults` maps each trait that counts as a fault to its error message.

    `versions` has the RDB version that each type needs. With `is_wary`, records that garbage often parses as
    are errors too.
    """

    cdef Buffer entries
    cdef dict faults
    cdef int faulty_traits, version, no_evict_version
    cdef uint8_t versions[256]
    cdef bint is_wary
    cdef readonly bytearray needed_versions
    cdef readonly list interludes  # Each item is a key's number and the range of the other records before it.
    cdef readonly list bulky  # These keys have long plain strings, which can swallow other keys.
    cdef readonly uint64_t reached, longest_key

    def __init__(self, dialect, int version, dict faults not None, *, bint is_wary):
        Checker.__init__(self)
        self.entries, self.needed_versions, self.interludes, self.bulky = Buffer(), bytearray(), [], []
        self.faults, self.faulty_traits, self.version, self.is_wary = faults, sum(faults), version, is_wary
        for encoding, since in dialect.encodings.items():
            self.versions[encoding.code] = since
        self.no_evict_version = dialect.opcodes_since.get(Opcode.NO_EVICT, 0)

    def __len__(self):
        return self.entries.size // sizeof(Entry)

    def span(self, size_t number):
        cdef Entry* entry = self.entry_at(number)
        return range(entry.offset, entry.end)

    def resume(self, uint64_t offset):
        self.reached = offset
        self.members.forget()

    def truncate(self, size_t count):
        self.entries.size = min(self.entries.size, count * sizeof(Entry))
        del self.needed_versions[count:]

    def add(self, bytes key not None, uint64_t offset, uint64_t end):
        self.append(key, len(key), offset, end, 0)

    def extra(self, record):
        if isinstance(record, Function):
            check_function(record)
        else:
            Checker.extra(self, record)

    def repeats(self, key_ranges):
        """Finds repeated keys, given (range of keys, database) pairs.

        Returns (earlier, later, count) runs.
        """
        cdef Buffer space = Buffer()
        cdef size_t capacity = 2 * len(self) + 1, number, slot, other
        cdef uint32_t* table = <uint32_t*>room(space, capacity * sizeof(uint32_t))
        cdef Entry* entries = <Entry*>self.entries.data
        cdef Entry* entry
        cdef uint32_t db
        cdef list runs = []
        memset(table, 0, capacity * sizeof(uint32_t))
        for keys, db in key_ranges:
            for number in range(<size_t>keys.start, min(<size_t>keys.stop, <size_t>len(self))):
                entry = &entries[number]
                entry.db, slot = db, mix(entry.name.high, db) % capacity
                while table[slot] and not is_same_key(&entries[table[slot] - 1], entry):
                    slot = (slot + 1) % capacity
                if not table[slot]:
                    table[slot] = number + 1
                    continue
                other = table[slot] - 1
                if runs and runs[-1][:2] == [other - runs[-1][2], number - runs[-1][2]]:
                    runs[-1][2] += 1
                else:
                    runs.append([other, number, 1])
        return [*map(tuple, runs)]

    cdef Entry* entry_at(self, size_t number) except NULL:
        if number >= self.entries.size // sizeof(Entry):
            raise IndexError(number)
        return <Entry*>self.entries.data + number

    cdef inline int append(
        self, const uint8_t* key, size_t size, uint64_t offset, uint64_t end, int version
    ) except -1:
        cdef Entry entry
        entry.offset, entry.end, entry.db = offset, end, 0
        entry.name = fingerprint(key, size, 0)
        if offset != self.reached:
            self.interludes.append((len(self), range(self.reached, offset)))
        self.reached, self.longest_key = end, max(size, self.longest_key)
        self.needed_versions.append(version)
        return put(self.entries, &entry, sizeof(entry))

    cdef int expect_keys(self, uint64_t count) except -1 with gil:
        pass

    cdef int drop_key(self, Head head) except -1 with gil:
        if self.is_wary:
            raise Damaged("a collection is empty")

    cdef int end_key(self, Head head) except -1 with gil:
        cdef int version = self.versions[head.stored_code]
        if self.members.seen.small_count:
            self.members.reset()
        if head.traits & self.faulty_traits:
            raise Damaged([cause for trait, cause in self.faults.items() if head.traits & trait][0])
        if self.is_wary:
            if version > self.version:
                raise Damaged(f"RDB version {self.version} has no type {head.stored_code}")
            if not head.key.size and head.size == EMPTY_RECORD_BYTES:
                raise Damaged("there are zero bytes where a record should be")
            if (head.size if head.encoding.container == NO_CONTAINER else head.key.size) > BULKY_BYTES:
                self.bulky.append(len(self))
        version = max(version, self.no_evict_version) if head.no_evict else version
        return self.append(head.key.data, head.key.size, head.offset, head.offset + head.size, version)


cdef inline bint is_same_key(Entry* a, Entry* b) noexcept:
    return a.db == b.db and same(a.name, b.name)


class HeadRead(Error):
    """Ends the walk before the value."""


@cython.final
cdef class HeadReader(Visitor):
    """Reads the head of one key: a record with no value, the file's encoding, and the value's offset.

    A rewritten value has been read by then, so the offset is that of its end.
    """

    cdef Cursor cursor
    cdef list encodings
    cdef readonly tuple found

    def __init__(self, Cursor cursor not None, list encodings not None):
        self.cursor, self.encodings = cursor, encodings

    cdef int begin_key(self, Head head) except -1 with gil:
        deadline = None if head.deadline == NO_DEADLINE else head.deadline
        record = Record(item_bytes(&head.key), b"", expires_at_ms=deadline)
        self.found = record, self.encodings[head.stored_code], offset_of(self.cursor)
        raise HeadRead("the head was read")
