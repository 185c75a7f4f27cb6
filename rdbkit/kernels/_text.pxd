from libc.stdint cimport int64_t, uint8_t

from rdbkit.kernels._buffer cimport Buffer, Sink


cdef enum Spelling:
    ASCII
    UTF8
    BASE64


cdef Spelling spelling_of(const uint8_t* data, size_t size) noexcept
cdef int put_base64(Sink out, const uint8_t* data, size_t size) except -1
cdef int put_double(Buffer out, double number) except -1
cdef int parse_double(const uint8_t* data, size_t size, double* number) except -1
cdef bint parse_canonical_integer(const uint8_t* data, size_t size, int64_t* number) noexcept


cdef inline bint is_c1_control(const uint8_t* utf8) noexcept:
    """Whether valid UTF-8 starts with U+0080 to U+009F, which some terminals obey."""
    return utf8[0] == 0xC2 and utf8[1] < 0xA0
