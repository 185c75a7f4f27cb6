from libc.stdint cimport uint64_t

from rdbkit.rdb.grammar._visitor cimport Head, Visitor


cpdef enum Design:
    REDIS_6  # This design lasts up to Redis 7.0.
    REDIS_7  # This design lasts up to Redis 8.0.
    REDIS_8
    VALKEY_9_0
    VALKEY_9_1


cdef struct Cost:
    double reported  # MEMORY USAGE reports this figure.
    double allocated


cdef class Weigher(Visitor):
    cdef Design design
    cdef bint is_loaded
    cdef Cost parts
    cdef uint64_t part_count, last_size, content_bytes, longest
    cdef bint is_number
    cdef readonly uint64_t spare_bytes

    cdef Cost weigh(self, Head head) noexcept
    cdef Cost weigh_collection(self, Head head) noexcept
    cdef Cost weigh_table(self, Head head) noexcept
    cdef Cost weigh_stream(self) noexcept
    cdef Cost element_cost(self, int kind, size_t size, size_t value_size) noexcept


cdef inline uint64_t allocation(uint64_t size) noexcept:
    """Rounds up to jemalloc's size classes: every 8 bytes up to 64, and then four per doubling."""
    cdef uint64_t step = 8 if size <= 64 else <uint64_t>1 << (61 - leading_zeros(size - 1))
    return (size + step - 1) & ~(step - 1)


cdef extern from *:
    int leading_zeros "__builtin_clzll"(uint64_t number) noexcept
