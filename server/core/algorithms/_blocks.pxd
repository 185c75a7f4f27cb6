"""Edits blocks of packed bytes. A block's capacity follows from its size, so nobody has to store it."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.mem cimport PyMem_Realloc
from libc.stdint cimport uint8_t
from libc.string cimport memcmp, memcpy, memmove


cdef enum:
    GRAIN = 16  # Python allocates in these units.
    LARGEST_POOLED = 512  # A larger block comes from malloc, which adds a header.


cdef struct Text:
    const uint8_t* data
    size_t size


cdef inline Text text_of(bytes data) noexcept:
    return Text(<const uint8_t*>PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef inline bytes bytes_of(Text text):
    return PyBytes_FromStringAndSize(<const char*>text.data, text.size)


cdef inline bint is_same(Text a, Text b) noexcept:
    # Names tend to differ at their ends, and that test saves most of the calls.
    return a.size == b.size and (
        not a.size or (a.data[a.size - 1] == b.data[a.size - 1] and memcmp(a.data, b.data, a.size) == 0)
    )


cdef inline bint sorts_before(Text a, Text b) noexcept:
    cdef int sign = memcmp(a.data, b.data, min(a.size, b.size))
    return sign < 0 if sign else a.size < b.size


cdef inline uint8_t* write_text(uint8_t* out, Text text) noexcept:
    """Returns the end of what it wrote."""
    memcpy(out, text.data, text.size)
    return out + text.size


cdef inline size_t capacity_for(size_t size) noexcept:
    return (size + GRAIN - 1) // GRAIN * GRAIN


cdef inline size_t weight_of_block(size_t size) noexcept:
    return capacity_for(size) + (GRAIN if size > LARGEST_POOLED else 0)


cdef inline void* resized(void* memory, size_t size) except NULL:
    memory = PyMem_Realloc(memory, size)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef inline void* shrunk(void* memory, size_t size) noexcept:
    cdef void* smaller = PyMem_Realloc(memory, size)
    return memory if smaller == NULL else smaller


cdef inline uint8_t* copied(const uint8_t* data, size_t size) except NULL:
    cdef uint8_t* block = <uint8_t*>resized(NULL, capacity_for(size))
    if size:
        memcpy(block, data, size)
    return block


cdef inline uint8_t* splice(
    uint8_t** block, size_t size, size_t at, size_t removed, size_t added
) except NULL:
    """Replaces `removed` bytes by a gap of `added` bytes, and returns the gap. Only growing can fail."""
    cdef size_t before = capacity_for(size), after = capacity_for(size - removed + added)
    if after > before or block[0] == NULL:
        block[0] = <uint8_t*>resized(block[0], after)
    if added != removed and at + removed < size:
        memmove(block[0] + at + added, block[0] + at + removed, size - at - removed)
    if after < before:
        block[0] = <uint8_t*>shrunk(block[0], after)
    return block[0] + at
