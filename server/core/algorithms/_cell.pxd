"""A cell is one block with a key and its value. The value is either bytes or a pointer to an object."""

from cpython.ref cimport PyObject
from libc.stdint cimport UINT32_MAX, uint8_t, uint32_t
from libc.string cimport memcpy

from server.core.algorithms._blocks cimport Text, bytes_of


cdef struct Cell:
    uint32_t key_size
    uint32_t value_size  # UINT32_MAX stands for an object.


cdef inline bint has_object(const Cell* cell) noexcept:
    return cell.value_size == UINT32_MAX


cdef inline Text key_in(const Cell* cell) noexcept:
    return Text(<const uint8_t*>(cell + 1), cell.key_size)


cdef inline Text text_in(const Cell* cell) noexcept:
    """For an object, these are the bytes of the pointer."""
    cdef size_t size = sizeof(void*) if has_object(cell) else cell.value_size
    return Text(<const uint8_t*>(cell + 1) + cell.key_size, size)


cdef inline PyObject* object_in(const Cell* cell) noexcept:
    """Returns a borrowed reference, or NULL."""
    cdef PyObject* found = NULL
    if has_object(cell):
        memcpy(&found, text_in(cell).data, sizeof(found))
    return found


cdef inline object value_in(const Cell* cell):
    if has_object(cell):
        return <object>object_in(cell)
    return bytes_of(text_in(cell))


cdef inline size_t size_of_cell(const Cell* cell) noexcept:
    return sizeof(Cell) + cell.key_size + text_in(cell).size
