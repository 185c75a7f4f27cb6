cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from rdbkit.kernels._keyed_hashes cimport lane


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address) noexcept


cdef packed struct Fingerprint:
    uint64_t high
    uint32_t low  # This is never 0, which marks an empty slot.


cdef struct Shard:
    Fingerprint* slots
    size_t capacity
    size_t count


cdef enum:
    SHARDS = 8
    SMALL_SLOTS = 4096
    SMALL_LIMIT = 1024


@cython.final
cdef class FingerprintSet:
    cdef Fingerprint small[SMALL_SLOTS]
    cdef uint32_t small_used[SMALL_LIMIT]
    cdef size_t small_count
    cdef bint sharded
    cdef Shard shards[SHARDS]
    cdef size_t expected_per_shard

    cdef inline int insert(self, Fingerprint mark) except -1 nogil
    cdef Py_ssize_t insert_rows(self, const uint8_t* rows, size_t row_size, size_t count) except -1 nogil
    cdef bint has(self, Fingerprint mark) noexcept nogil
    cdef void expect(self, uint64_t more) noexcept nogil
    cdef inline void warm(self, Fingerprint mark) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef inline int insert_sharded(self, Fingerprint mark) except -1 nogil


cdef Fingerprint fingerprint(const uint8_t* data, size_t size, uint64_t salt) noexcept nogil
cdef uint64_t quick_hash(const uint8_t* data, size_t size, uint64_t salt) noexcept nogil
cdef void* map_table(size_t size) except NULL nogil
cdef void unmap_table(void* table, size_t size) noexcept nogil
cdef uint64_t stable_hash(const uint8_t* data, size_t size) noexcept nogil
cdef uint64_t mix(uint64_t a, uint64_t b) noexcept nogil


cdef inline bint same(Fingerprint a, Fingerprint b) noexcept nogil:
    return a.high == b.high and a.low == b.low


cdef inline Fingerprint keyed_fingerprint(
    const uint8_t* data, size_t size, uint64_t salt, const uint64_t* secrets
) noexcept nogil:
    """Takes six secrets."""
    cdef Fingerprint mark
    mark.high = lane(data, size, salt, secrets)
    mark.low = <uint32_t>lane(data, size, salt, secrets + 3) or 1
    return mark
