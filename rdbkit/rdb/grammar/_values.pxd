from libc.stdint cimport int64_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.kernels._span cimport Item
from rdbkit.rdb.grammar._containers cimport Entries
from rdbkit.rdb.grammar._cursor cimport Cursor, Want
from rdbkit.rdb.grammar._streams cimport StreamProgress
from rdbkit.rdb.grammar._visitor cimport Head, Visitor


cdef enum:
    MODULE_END
    MODULE_SIGNED
    MODULE_UNSIGNED
    MODULE_FLOAT
    MODULE_DOUBLE
    MODULE_STRING


cdef class ValueWalker:
    cdef Cursor cursor
    cdef Head head
    cdef Visitor visitor
    cdef Want want
    cdef Buffer first
    cdef Buffer second
    cdef uint64_t steps_left
    cdef int64_t minimum_deadline
    cdef StreamProgress stream

    cdef int walk(self, Visitor visitor) except -1
    cdef int begin(self, Visitor visitor) except -1
    cdef int step(self) except -1
    cdef int end(self) except -1
    cdef int step_element(self) except -1
    cdef int report_size(self, const Item* item) except -1
    cdef int step_pair(self) except -1
    cdef int step_member(self) except -1
    cdef int step_path(self) except -1
    cdef int step_opaque(self) except -1
    cdef int step_score(self) except -1
    cdef int step_tagged_node(self) except -1
    cdef int step_container(self) except -1
    cdef int step_slot(self) except -1
    cdef int walk_expiring_fields(self, Entries* entries) except -1
    cdef int report_field(self, Item* name, Item* value, int64_t deadline) except -1
    cdef int report_member(self, Item* member, int64_t deadline) except -1
    cdef int note_deadline(self, int64_t deadline) except -1
    cdef int64_t read_relative_deadline(self) except? 0
    cdef int walk_module_fields(self, list fields) except -1
