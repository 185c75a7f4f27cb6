"""Stores an array in pages, so that growing it copies at most one page and never makes clients wait."""

from cpython.mem cimport PyMem_Free
from libc.stdint cimport uint8_t

from server.core.algorithms._blocks cimport resized


cdef enum:
    PAGE_BITS = 12
    PAGE_ITEMS = 1 << PAGE_BITS


cdef struct Column:
    uint8_t** pages
    size_t width
    size_t capacity


cdef inline void* item_at(const Column* column, size_t index) noexcept:
    return column.pages[index >> PAGE_BITS] + (index & (PAGE_ITEMS - 1)) * column.width


cdef inline int reserve(Column* column, size_t count) except -1:
    """`count` may grow by only one per call. Only the first page starts small and can move."""
    cdef size_t full = column.capacity >> PAGE_BITS
    if count <= column.capacity:
        return 0
    if full or not column.capacity:
        column.pages = <uint8_t**>resized(column.pages, (full + 1) * sizeof(void*))
        column.pages[full] = NULL
    cdef size_t items = PAGE_ITEMS if full else max(2 * column.capacity, <size_t>4)
    column.pages[full] = <uint8_t*>resized(column.pages[full], items * column.width)
    column.capacity = (full << PAGE_BITS) + items
    return 0


cdef inline void trim(Column* column, size_t count) noexcept:
    while column.capacity > count + 2 * PAGE_ITEMS:
        column.capacity -= PAGE_ITEMS
        PyMem_Free(column.pages[column.capacity >> PAGE_BITS])


cdef inline void release(Column* column) noexcept:
    cdef size_t page
    for page in range((column.capacity + PAGE_ITEMS - 1) >> PAGE_BITS):
        PyMem_Free(column.pages[page])
    PyMem_Free(column.pages)
