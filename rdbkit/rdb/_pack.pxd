from libc.stdint cimport uint8_t, uint64_t

from rdbkit._buffer cimport Buffer


cdef int put_length(Buffer out, uint64_t length) except -1
cdef int put_string(Buffer out, const uint8_t* data, size_t size) except -1
