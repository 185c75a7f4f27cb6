cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef packed struct Mark:
    uint64_t ms
    uint64_t seq
    uint32_t offset  # An entry that starts far into a node would not have had room in it.


cdef struct Contents:
    Mark* marks
    uint8_t* data
    size_t count, size
    size_t names_count
    size_t appended, listpack_bytes
    Mark first_appended, last_appended


@cython.final
cdef class Node:
    cdef Contents own

    cdef Node duplicate(self)
    cdef size_t weigh(self) noexcept
    cdef const Mark* mark_at(self, Py_ssize_t position) except NULL
    cdef bint has_names_of(self, tuple fields) except -1
    cdef int add_strings(self, size_t header, tuple strings, size_t first, size_t step) except -1
