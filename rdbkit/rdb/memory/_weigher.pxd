from libc.stdint cimport uint64_t

from rdbkit.rdb.grammar._visitor cimport Head, Visitor
from rdbkit.rdb.modules._reader cimport ModuleReader


cpdef enum Design:
    REDIS_6  # This design lasts up to Redis 7.0.
    REDIS_7  # This design lasts up to Redis 8.0.
    REDIS_8
    VALKEY_9_0
    VALKEY_9_1


cdef struct Cost:
    double reported  # MEMORY USAGE reports this figure.
    double allocated


cdef class Weigher(Visitor):
    cdef Design design
    cdef bint is_loaded
    cdef Cost parts
    cdef uint64_t part_count, last_size, content_bytes, longest
    cdef bint is_number
    cdef ModuleReader modules
    cdef bint is_decoded
    cdef readonly uint64_t spare_bytes

    cdef Cost weigh(self, Head head) noexcept nogil
    cdef Cost weigh_collection(self, Head head) noexcept nogil
    cdef Cost weigh_table(self, Head head) noexcept nogil
    cdef Cost weigh_stream(self) noexcept nogil
