"""Weighs the keys of two datasets, and finds those that grew most, in nearly constant memory.

Each key leaves a small row in one of many partitions, which spill to a temporary file. The two sides of a
partition are then joined by the hash of the key.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from rdbkit.kernels._allocation cimport power_of_two
from rdbkit.kernels._buffer cimport Buffer, Spool, drain_if_full, put, room
from rdbkit.kernels._fingerprints cimport quick_hash
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, Head
from rdbkit.rdb.memory._weigher cimport Cost, Weigher
from rdbtool.report._prefixes cimport PrefixTree

import heapq
import os

from rdbkit.values import TYPE_NAMES

cdef enum:
    PARTITIONS = 256
    BLOCK_ROWS = 512


cdef struct Row:
    uint64_t hash  # This is never 0, which marks an empty slot.
    uint64_t memory
    uint64_t name_offset


cdef packed struct Name:  # The key's bytes follow.
    uint64_t size
    uint32_t db
    uint8_t kind


cdef bytes read_at(object body, uint64_t offset, size_t size):
    """`body` is what a Spool has finished with."""
    return body[offset:offset + size] if isinstance(body, bytes) else body.read_at(offset, size)


@cython.final
cdef class Partitions:
    cdef Row rows[PARTITIONS][BLOCK_ROWS]
    cdef uint32_t counts[PARTITIONS]
    cdef Buffer owners  # This has the partition of each block in the file.
    cdef object file  # Rows hold neither names nor values, so this is never encrypted.

    def __init__(self):
        self.owners = Buffer()

    def __del__(self):
        if self.file is not None:
            self.file.close()

    cdef inline int add(self, Row row) except -1:
        cdef uint8_t number = row.hash >> 56
        self.rows[number][self.counts[number]] = row
        self.counts[number] += 1
        if self.counts[number] == BLOCK_ROWS:
            self.counts[number] = 0
            put(self.owners, &number, 1)
            if self.file is None:
                import tempfile

                self.file = tempfile.TemporaryFile()
            self.file.write((<char*>self.rows[number])[:BLOCK_ROWS * sizeof(Row)])
        return 0

    cdef size_t load(self, uint8_t number, Buffer into) except? 0:
        """Returns the number of rows. No more can be added afterwards."""
        cdef size_t block, size = BLOCK_ROWS * sizeof(Row)
        cdef bytes data
        if self.file is not None:
            self.file.flush()
        into.size = 0
        for block in range(self.owners.size):
            if self.owners.data[block] == number:
                data = os.pread(self.file.fileno(), size, block * size)
                put(into, <const char*>data, len(data))
        put(into, self.rows[number], self.counts[number] * sizeof(Row))
        return into.size // sizeof(Row)


cdef inline Row* slot_for(Row* table, size_t mask, uint64_t hash) noexcept:
    cdef size_t at = hash >> 1 & mask
    while table[at].hash and table[at].hash != hash:
        at = (at + 1) & mask
    return &table[at]


@cython.final
cdef class Growth(Weigher):
    """Visits the earlier dataset and then the later one. Call `end_side` after each.

    The weights of a prefix are its later keys, its earlier memory and its later memory.
    """

    cdef readonly PrefixTree prefixes
    cdef Partitions earlier, later
    cdef Spool names
    cdef bint is_later
    cdef dict databases  # This maps a database to its numbers of keys and of keys with a TTL.
    cdef uint64_t db, keys, expires, memory

    def __init__(self, holder, rules):
        Weigher.__init__(self, holder.design, holder.is_loaded)
        self.prefixes, self.names, self.databases = PrefixTree(rules), Spool(), {}
        self.earlier, self.later = Partitions(), Partitions()

    def finish(self):
        keys, expires = self.databases.get(self.db, (0, 0))
        self.databases[self.db] = (keys + self.keys, expires + self.expires)
        self.keys = self.expires = 0

    def end_side(self):
        """Returns the side's keys, their memory, and the memory of the hash tables that index them."""
        counts, memory = self.databases.values(), self.memory
        self.databases, self.memory, self.is_later = {}, 0, True
        return sum([keys for keys, _ in counts]), memory, sum([self.index_bytes(*each) for each in counts])

    def grown(self, size_t most):
        """Yields the database, name, type, earlier and later memory of the keys that grew most."""
        cdef Name name
        cdef bytes data
        names, leaders, named = self.names.finish(), self.leaders(most) if most else [], {}
        for offset in sorted([-each[1] for each in leaders]):
            data = read_at(names, offset, sizeof(Name))
            memcpy(&name, <const char*>data, sizeof(Name))
            named[offset] = name.db, read_at(names, offset + sizeof(Name), name.size), TYPE_NAMES[name.kind]
        for _, place, before, after in sorted(leaders, reverse=True):
            yield *named[-place], before, after

    cdef list leaders(self, size_t most):
        """In a tie, the key that comes first in the later dataset wins."""
        cdef Buffer rows = Buffer(), slots = Buffer()
        cdef list heap = []
        cdef size_t number, count, mask, index
        cdef int64_t gain, least_gain = 0
        cdef uint64_t last_offset = 0
        cdef Row* table
        cdef Row* old
        cdef Row row
        for number in range(<size_t>PARTITIONS):
            count = self.earlier.load(number, rows)
            mask = power_of_two(2 * count + 1) - 1
            table = <Row*>room(slots, (mask + 1) * sizeof(Row))
            memset(table, 0, (mask + 1) * sizeof(Row))
            for index in range(count):
                row = (<Row*>rows.data)[index]
                slot_for(table, mask, row.hash)[0] = row
            count = self.later.load(number, rows)
            for index in range(count):
                row = (<Row*>rows.data)[index]
                if <int64_t>row.memory < least_gain:
                    continue
                old = slot_for(table, mask, row.hash)
                gain = <int64_t>(row.memory - old.memory)
                if gain > least_gain or (gain == least_gain and row.name_offset < last_offset):
                    before = old.memory if old.hash else None
                    heapq.heappush(heap, (gain, -<int64_t>row.name_offset, before, row.memory))
                    if <size_t>len(heap) > most:
                        heapq.heappop(heap)
                    if <size_t>len(heap) == most:
                        least_gain, last_offset = heap[0][0], -heap[0][1]
        return heap

    cdef int end_key(self, Head head) except -1 with gil:
        cdef Cost cost = self.weigh(head)
        cdef uint64_t memory = <int64_t>cost.allocated
        cdef Row row = Row(quick_hash(head.key.data, head.key.size, head.db) | 1, <int64_t>cost.reported, 0)
        cdef Name name
        if head.db != self.db:
            self.finish()
            self.db = head.db
        self.keys += 1
        self.expires += head.deadline != NO_DEADLINE
        self.memory += memory
        if not self.is_later:
            self.earlier.add(row)
            return self.prefixes.count_key(head.key.data, head.key.size, 0, memory, 0)
        row.name_offset = self.names.drained + self.names.size
        name.size, name.db, name.kind = head.key.size, head.db, <uint8_t>head.encoding.kind
        put(self.names, &name, sizeof(Name))
        put(self.names, head.key.data, head.key.size)
        drain_if_full(self.names)
        self.later.add(row)
        return self.prefixes.count_key(head.key.data, head.key.size, 1, 0, memory)
