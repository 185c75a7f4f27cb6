from libc.stdint cimport uint8_t


cdef bint may_be_deflate(const uint8_t* data, size_t size) noexcept nogil
