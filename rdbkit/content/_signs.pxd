from libc.stdint cimport uint8_t


cdef bint has_opening(const uint8_t* data, size_t size) noexcept nogil
cdef bint has_marks(const uint8_t* data, size_t size) noexcept nogil
cdef size_t find_magic(const uint8_t* data, size_t size, size_t start) noexcept nogil
cdef bint has_wide_text(const uint8_t* data, size_t size) noexcept nogil
cdef bint may_be_headless(const uint8_t* data, size_t size) noexcept nogil
