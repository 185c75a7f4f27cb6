from libc.stdint cimport int64_t

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.kernels._span cimport Span


cdef class RequestParser:
    cdef Buffer buffer
    cdef size_t used
    cdef list argv
    cdef size_t argv_bytes
    cdef int64_t missing
    cdef public int64_t max_arguments
    cdef public int64_t max_argument_bytes
    cdef public bint is_trusted

    cpdef list next(self)
    cdef list parse(self, Span* span)
    cdef bint read_arguments(self, Span* span) except -1


cdef inline Span unread_by(RequestParser parser) noexcept:
    return Span(parser.buffer.data + parser.used, parser.buffer.data + parser.buffer.size)
