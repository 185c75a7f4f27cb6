cimport cython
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


@cython.final
cdef class ValueWalker:
    cdef Cursor cursor
    cdef Head head
    cdef Want want
    cdef Buffer first
    cdef Buffer second
    cdef uint64_t steps_left
    cdef int64_t minimum_deadline
    cdef StreamProgress stream
    cdef object on_long_value
    cdef uint64_t long_bytes

    cdef int walk(self, Visitor visitor) except -1 nogil
    cdef int walk_long(self, Visitor visitor) except -1 nogil
    cdef inline int begin(self, Visitor visitor) except -1 nogil
    cdef inline int prepare(self, Visitor visitor) except -1 nogil
    cdef int resume(self, ValueWalker leader, Visitor visitor, uint64_t steps) except -1
    cdef bint is_continued_by(self, ValueWalker part) noexcept
    cdef void add_part(self, ValueWalker part, uint64_t steps) noexcept
    cdef int begin_collection(self, Visitor visitor, Head head) except -1 nogil
    cdef int step(self, Visitor visitor) except -1 nogil
    cdef inline int end(self, Visitor visitor) except -1 nogil
    cdef inline int step_element(self, Visitor visitor, bint unread) except -1 nogil
    cdef inline int report_size(self, Visitor visitor, const Item* item) except -1 nogil
    cdef int step_pair(self, Visitor visitor) except -1 nogil
    cdef int step_member(self, Visitor visitor) except -1 nogil
    cdef int step_path(self, Visitor visitor) except -1 nogil
    cdef int step_opaque(self) except -1 nogil
    cdef int step_score(self, Visitor visitor) except -1 nogil
    cdef int step_tagged_node(self, Visitor visitor) except -1 nogil
    cdef int step_container(self, Head head, Visitor visitor) except -1 nogil
    cdef int step_slot(self, Visitor visitor) except -1 nogil
    cdef int walk_expiring_fields(self, Visitor visitor, Entries* entries) except -1 nogil
    cdef inline int report_field(
        self, Visitor visitor, Item* name, Item* value, int64_t deadline
    ) except -1 nogil
    cdef int report_member(self, Visitor visitor, Item* member, int64_t deadline) except -1 nogil
    cdef int note_deadline(self, int64_t deadline) except -1 nogil
    cdef inline int64_t read_relative_deadline(self) except? -7777777 nogil
    cdef int walk_module_fields(self, list fields) except -1 nogil
