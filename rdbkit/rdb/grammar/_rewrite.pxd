from libc.stdint cimport int64_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, Spool
from rdbkit.kernels._span cimport Item
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.grammar._visitor cimport Encoding, Head


cdef class Rewriter:
    cdef Cursor cursor
    cdef dict templates
    cdef object forms
    cdef Spool out
    cdef Buffer blob, scratch
    cdef readonly Encoding encoding  # This is the encoding of the latest result.

    cpdef object rewritten(self, Encoding stored)
    cdef tuple read_template(self)
    cdef tuple read_names(self, uint64_t format)
    cdef tuple names_of(self, uint64_t number)
    cdef int expand_container(self, tuple names) except -1
    cdef int expand_strings(self, tuple names) except -1
    cdef int put_plain(self, Item* item) except -1
    cdef int put_member_seconds(self, bint has_values) except -1
    cdef object captured(self, Encoding stored)
    cdef dict read_member_deadlines(self)
    cdef dict add_deadlines(self, Head head, dict deadlines)


cdef Cursor cursor_over(object body)
