from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.aof._scan cimport Scanner
from rdbkit.kernels._buffer cimport Buffer, Sink, Spool
from rdbkit.kernels._filter cimport KeyFilter
from rdbtool.logs.replay._names cimport Groups, NameSet


cpdef enum Way:
    NOWHERE
    TO_COMMON
    EVERYWHERE
    BY_KEYS
    BY_EACH_KEY
    BY_EVERY_WORD


cdef class Route:
    cdef readonly Way way
    cdef readonly bint is_foreign
    cdef bint ties, renames, sorts
    cdef object watch, ties_in
    cdef readonly uint64_t count


cdef struct Mention:
    uint64_t name
    size_t place
    bint is_written


cdef struct Lane:
    uint64_t db
    int64_t time_ms


cdef class Router:
    cdef Groups groups
    cdef NameSet touched, foreign
    cdef object route_of, refuse
    cdef KeyFilter selection
    cdef bint crosses_databases, is_whole, touches_all
    cdef size_t own_count, foreign_count
    cdef list sinks
    cdef Buffer mentions, lanes
    cdef Spool history
    cdef readonly uint64_t number, routed
    cdef readonly int64_t time_ms
    cdef readonly bint time_is_exact

    cdef Route route(self, Scanner scanner)
    cdef size_t gather(self, Scanner scanner, Route route) except? 0
    cdef bint is_chosen(self, Scanner scanner, Mention* mention) except -1
    cdef bint is_needed(self, Scanner scanner, Mention* mention) except -1
    cdef int link(self, Scanner scanner, Route route, size_t count) except -1
    cdef int send(self, Scanner scanner, Route route) except -1
    cdef size_t share_of(self, uint64_t name) noexcept
    cdef size_t touch(self, uint64_t name) noexcept
    cdef bint is_touched(self, const uint8_t* key, size_t size) except -1
    cdef Sink labelled(self, Scanner scanner, size_t share)
    cdef int copy(self, Scanner scanner, size_t share) except -1
