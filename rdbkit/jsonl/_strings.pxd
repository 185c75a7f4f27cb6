from libc.stdint cimport uint8_t

from rdbkit.kernels._buffer cimport Sink


cdef int put_string(Sink out, const uint8_t* data, size_t size) except -1 nogil
