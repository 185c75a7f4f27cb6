from libc.stdint cimport uint64_t


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(uint64_t number) noexcept


cdef inline uint64_t allocation(uint64_t size) noexcept nogil:
    """Rounds up to jemalloc's size classes: every 8 bytes up to 64, and then four per doubling."""
    cdef uint64_t step = 8 if size <= 64 else <uint64_t>1 << (61 - leading_zeros(size - 1))
    return (size + step - 1) & ~(step - 1)


cdef inline uint64_t power_of_two(uint64_t least) noexcept nogil:
    return 1 if least < 2 else <uint64_t>1 << (64 - leading_zeros(least - 1))
