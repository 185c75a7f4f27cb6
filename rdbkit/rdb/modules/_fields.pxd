from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.kernels._span cimport Item
from rdbkit.rdb.grammar._cursor cimport Cursor


cdef class Fields:
    cdef Cursor cursor
    cdef Buffer scratch
    cdef readonly str module
    cdef readonly int version
    cdef bint keeps_bulk
    cdef readonly list key_names

    cdef int next_kind(self) except -1 nogil
    cdef int expect(self, uint8_t kind) except -1 nogil
    cdef int read_text(self, Item* item) except -1 nogil
    cpdef uint64_t unsigned(self) except? 0
    cdef int expect_end(self) except -1 nogil
