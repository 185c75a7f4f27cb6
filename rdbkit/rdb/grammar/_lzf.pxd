from libc.stdint cimport uint8_t

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.kernels._span cimport Span


cdef enum:
    MAX_EXPANSION = 88  # A three-byte reference gives at most 264 bytes.
    MAX_OPERATION = 33  # One operation takes at most this many bytes of input.


cdef int inflate(Span* source, Buffer out, size_t plain_size) except -1 nogil
cdef int measure(Span* source, size_t* produced) except -1 nogil
cdef size_t deflate(const uint8_t* data, size_t size, uint8_t* out, size_t limit) noexcept nogil
