"""Computes 96-bit fingerprints of byte strings, and keeps a set of them in at most 24 bytes each.

The secrets are drawn anew in each process, so no file can be made to collide or to probe slowly. Among a
billion keys, the chance that any two share a fingerprint is below one in ten billion.
"""

cimport cython
from libc.stdlib cimport calloc, free
from libc.string cimport memset
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap, munmap

from rdbkit.kernels._keyed_hashes cimport keyed_mix, lane

import os


cdef extern from *:
    """
    #include <sys/mman.h>
    #ifndef MADV_HUGEPAGE
    #define MADV_HUGEPAGE MADV_NORMAL
    #endif
    """
    enum: MADV_HUGEPAGE

cdef enum:
    MAPPED_SLOTS = 1 << 15
    ROWS_AHEAD = 24

cdef uint64_t SECRETS[6]
SECRETS[:] = [int.from_bytes(os.urandom(8)) for _ in range(6)]
cdef uint64_t[3] CONSTANTS = [0x243F6A8885A308D3ULL, 0x13198A2E03707344ULL, 0xA4093822299F31D0ULL]


cdef uint64_t mix(uint64_t a, uint64_t b) noexcept nogil:
    return keyed_mix(a, b, SECRETS)


cdef uint64_t quick_hash(const uint8_t* data, size_t size, uint64_t salt) noexcept nogil:
    return lane(data, size, salt, SECRETS)


cdef uint64_t stable_hash(const uint8_t* data, size_t size) noexcept nogil:
    """Is the same in every process, so it suits only a use in which a collision does no harm."""
    return lane(data, size, 0, CONSTANTS)


cdef Fingerprint fingerprint(const uint8_t* data, size_t size, uint64_t salt) noexcept nogil:
    return keyed_fingerprint(data, size, salt, SECRETS)


cdef inline size_t home(Fingerprint mark, size_t capacity) noexcept nogil:
    """Scaling keeps the order of slots, so that growing a table is one sequential pass."""
    return (mark.high >> 32) * capacity >> 32


cdef inline Fingerprint* probe(Fingerprint* slots, size_t capacity, Fingerprint mark) noexcept nogil:
    """Returns the slot that holds `mark`, or the empty slot where it belongs."""
    cdef size_t index = home(mark, capacity)
    while slots[index].low and not same(slots[index], mark):
        index = index + 1 if index + 1 < capacity else 0
    return &slots[index]


cdef void* map_table(size_t size) except NULL nogil:
    """Returns zeros in huge pages, since address translation would dominate random lookups."""
    cdef void* table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if table == MAP_FAILED:
        with gil:
            raise MemoryError()
    madvise(table, size, MADV_HUGEPAGE)
    return table


cdef void unmap_table(void* table, size_t size) noexcept nogil:
    if table != NULL:
        munmap(table, size)


cdef Fingerprint* allocate(size_t capacity) except NULL nogil:
    cdef size_t size = capacity * sizeof(Fingerprint)
    cdef void* slots = calloc(1, size) if capacity < MAPPED_SLOTS else map_table(size)
    if slots == NULL:
        with gil:
            raise MemoryError()
    return <Fingerprint*>slots


cdef void release(Shard* shard) noexcept nogil:
    if shard.capacity < MAPPED_SLOTS:
        free(shard.slots)
    else:
        unmap_table(shard.slots, shard.capacity * sizeof(Fingerprint))


cdef int enlarge(Shard* shard, size_t expected) except -1 nogil:
    # An expected count comes from the file, so it is trusted only up to 16 times the real one.
    cdef size_t hoped = min(expected, 16 * (shard.count + 1))
    cdef size_t capacity = max(hoped * 3 // 2, shard.capacity * 7 // 5, <size_t>256), index
    cdef Fingerprint* slots = allocate(capacity)
    for index in range(shard.capacity):
        if shard.slots[index].low:
            probe(slots, capacity, shard.slots[index])[0] = shard.slots[index]
    release(shard)
    shard.slots, shard.capacity = slots, capacity
    return 0


@cython.final
cdef class FingerprintSet:
    """Starts as one table that is cheap to clear, and then becomes shards that grow one at a time."""

    def __dealloc__(self):
        self.clear()

    def add(self, uint64_t db, bytes key):
        """Returns False if this key of this database was there already."""
        return self.insert(fingerprint(key, len(key), db)) == 1

    cdef inline int insert(self, Fingerprint mark) except -1 nogil:
        """Returns 0 if the fingerprint was already in the set."""
        cdef Fingerprint* slot
        cdef size_t index
        if not self.sharded and self.small_count == SMALL_LIMIT:
            self.sharded = True
            for index in range(self.small_count):
                self.insert_sharded(self.small[self.small_used[index]])
        if self.sharded:
            return self.insert_sharded(mark)
        slot = probe(self.small, SMALL_SLOTS, mark)
        if slot.low:
            return 0
        slot[0] = mark
        self.small_used[self.small_count] = slot - self.small
        self.small_count += 1
        return 1

    cdef inline int insert_sharded(self, Fingerprint mark) except -1 nogil:
        cdef Shard* shard = &self.shards[mark.high % SHARDS]
        if shard.count * 4 >= shard.capacity * 3:
            enlarge(shard, self.expected_per_shard)
        cdef Fingerprint* slot = probe(shard.slots, shard.capacity, mark)
        if slot.low:
            return 0
        slot[0] = mark
        shard.count += 1
        return 1

    cdef Py_ssize_t insert_rows(self, const uint8_t* rows, size_t row_size, size_t count) except -1 nogil:
        """Each row begins with a fingerprint. Returns the number of rows before the first repeat."""
        cdef size_t index
        for index in range(count):
            if index + ROWS_AHEAD < count:
                self.warm((<const Fingerprint*>(rows + (index + ROWS_AHEAD) * row_size))[0])
            if not self.insert((<const Fingerprint*>(rows + index * row_size))[0]):
                return index
        return count

    cdef bint has(self, Fingerprint mark) noexcept nogil:
        if not self.sharded:
            return probe(self.small, SMALL_SLOTS, mark).low != 0
        cdef Shard* shard = &self.shards[mark.high % SHARDS]
        return shard.capacity and probe(shard.slots, shard.capacity, mark).low != 0

    cdef void expect(self, uint64_t more) noexcept nogil:
        self.expected_per_shard += more // SHARDS

    cdef inline void warm(self, Fingerprint mark) noexcept nogil:
        """Prefetches the memory that inserting `mark` will need."""
        cdef Shard* shard = &self.shards[mark.high % SHARDS]
        if shard.capacity:
            prefetch(shard.slots + home(mark, shard.capacity))
            prefetch(shard.slots + min(home(mark, shard.capacity) + 3, shard.capacity - 1))

    cdef void clear(self) noexcept nogil:
        cdef size_t index
        for index in range(self.small_count):
            self.small[self.small_used[index]].low = 0
        self.small_count = self.expected_per_shard = 0
        if self.sharded:
            for index in range(<size_t>SHARDS):
                release(&self.shards[index])
            memset(self.shards, 0, sizeof(self.shards))
            self.sharded = False
