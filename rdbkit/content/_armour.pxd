from libc.stdint cimport uint8_t

from rdbkit.kernels._buffer cimport Buffer


cdef bint may_have_layers(const uint8_t* data, size_t size, Buffer scratch) except -1 nogil
