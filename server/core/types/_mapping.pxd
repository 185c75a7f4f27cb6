from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from server.core.algorithms._blocks cimport Text
from server.core.algorithms._table cimport Table, TimedTable
from server.core.types._order cimport Order


cdef enum:
    OBJECT_BYTES = 80  # This is a collection's own object, with the garbage collector's header.


cdef struct Pair:
    Text name
    Text value


cdef class Weighed:
    cdef size_t weigh(self) noexcept
    cdef object soonest(self)


cdef class Mapping(Weighed):
    cdef uint8_t* packed
    cdef uint32_t packed_size, packed_count
    cdef Table table  # This is None for as long as the items are packed.

    cdef size_t count(self) noexcept
    cdef Py_ssize_t find(self, Text name) noexcept
    cdef Pair pair_at(self, size_t place) noexcept
    cdef bint next_pair(self, size_t* place, Pair* pair) noexcept
    cdef object shown(self, Text value)
    cdef int pack(self, size_t place, Text name, Text value) except -1
    cdef int remove_at(self, size_t place) except -1
    cdef int spread(self) except -1


cdef class FieldMap(Mapping):
    cdef TimedTable deadlines

    cdef bint put(self, Text name, Text value) except -1
    cdef int forget_deadline(self, Text name) except -1
    cdef object deadline_of(self, Text name)


cdef class MemberSet(Mapping):
    cdef bint has_text

    cdef bint put(self, Text member) except -1


cdef class ScoreMap(Mapping):
    cdef Order order

    cdef int put(self, Py_ssize_t place, Text member, double score) except -1
    cdef size_t packed_before(self, double score, Text member, size_t* place) noexcept


cdef inline double score_in(Text value) noexcept:
    cdef double score
    memcpy(&score, value.data, sizeof(score))
    return score
