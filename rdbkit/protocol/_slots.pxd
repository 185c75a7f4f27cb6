from libc.stdint cimport uint8_t


cdef enum:
    SLOT_COUNT = 16384


cdef size_t slot_at(const uint8_t* key, size_t size) noexcept nogil
