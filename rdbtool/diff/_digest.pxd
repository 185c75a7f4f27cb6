from libc.stdint cimport uint64_t

from rdbkit.rdb.grammar._visitor cimport Head, Id, Visitor
from rdbkit.rdb.modules._reader cimport ModuleReader


cdef class Digester(Visitor):
    cdef bint with_ttls
    cdef bint with_bookkeeping
    cdef bint with_counters
    cdef uint64_t secrets[6]
    cdef bint is_ordered
    cdef uint64_t total
    cdef uint64_t place
    cdef uint64_t owner
    cdef ModuleReader modules

    cdef uint64_t digest(self, Head head) except? -1 nogil
    cdef uint64_t conclude(self, Head head) except? -1 nogil
    cdef void add(self, uint64_t what, uint64_t a, uint64_t b) noexcept nogil
    cdef void add_id(self, uint64_t what, Id id, uint64_t b) noexcept nogil
