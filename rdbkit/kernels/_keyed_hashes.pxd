# These hashes take four secrets from the caller.

from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._span cimport little32, little64


cdef extern from * nogil:
    """
    static inline uint64_t rdbkit_fold(uint64_t a, uint64_t b) {
        __uint128_t product = (__uint128_t)a * b;
        return (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    """
    uint64_t fold "rdbkit_fold"(uint64_t a, uint64_t b) noexcept


cdef inline void last_words(const uint8_t* data, size_t size, uint64_t* a, uint64_t* b) noexcept nogil:
    """Loads the last 16 bytes, or all if there are fewer. The loads may overlap, so hash the size too."""
    if size >= 8:
        a[0], b[0] = little64(data + size - min(size, <size_t>16)), little64(data + size - 8)
    elif size >= 4:
        a[0], b[0] = little32(data), little32(data + size - 4)
    elif size:
        a[0], b[0] = data[0] << 8 | data[size // 2], data[size - 1]
    else:
        a[0] = b[0] = 0


cdef inline uint64_t lane(
    const uint8_t* data, size_t size, uint64_t salt, const uint64_t* secrets
) noexcept nogil:
    cdef uint64_t state = fold(salt ^ secrets[0], size ^ secrets[1]), a, b
    cdef size_t done = 0
    while size - done > 16:
        state = fold(little64(data + done) ^ secrets[2], little64(data + done + 8) ^ state)
        done += 16
    last_words(data, size, &a, &b)
    return fold(fold(a ^ secrets[2], b ^ state) ^ secrets[1], secrets[0] | 1)


cdef inline uint64_t keyed_mix(uint64_t a, uint64_t b, const uint64_t* secrets) noexcept nogil:
    return fold(fold(a ^ secrets[0], b ^ secrets[1]) ^ secrets[2], secrets[3] | 1)
