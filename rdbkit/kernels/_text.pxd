from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, Sink


cdef enum Spelling:
    ASCII
    UTF8
    BASE64


cdef Spelling spelling_of(const uint8_t* data, size_t size) noexcept nogil
cdef int put_base64(Sink out, const uint8_t* data, size_t size) except -1 nogil
cdef int put_double(Buffer out, double number) except -1 nogil
cdef uint64_t shortest_digits(double size, int* power) noexcept nogil
cdef int parse_double(const uint8_t* data, size_t size, double* number) except -1 nogil
cdef bint parse_canonical_integer(const uint8_t* data, size_t size, int64_t* number) noexcept nogil


cdef inline bint is_c1_control(const uint8_t* utf8) noexcept nogil:
    """Whether valid UTF-8 starts with U+0080 to U+009F, which some terminals obey."""
    return utf8[0] == 0xC2 and utf8[1] < 0xA0


cdef inline uint64_t unplain_bytes(uint64_t word) noexcept nogil:
    """Returns nonzero if any of the eight bytes is a quote, a backslash, or not printable ASCII.

    The lowest set bit is in the first such byte.
    """
    cdef uint64_t ones = 0x0101010101010101ULL
    cdef uint64_t quote = word ^ ones * 0x22, backslash = word ^ ones * 0x5C
    return (word | (word + ones) | (word - ones * 0x20) | (quote - ones) | (backslash - ones)) & ones * 0x80
