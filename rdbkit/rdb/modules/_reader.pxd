from libc.stdint cimport uint64_t

from rdbkit.kernels._buffer cimport Buffer, Sink
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.modules._fields cimport Fields


cdef class ModuleReader:
    cdef uint64_t module_id
    cdef readonly str module
    cdef readonly int version
    cdef const char* name
    cdef bint is_helping  # An error then only hands the run back, so none needs to be caught.
    cdef Fields fields
    cdef Buffer text
    cdef uint64_t elements
    cdef uint64_t memory

    cdef bint read(self, uint64_t module_id, Cursor cursor, Sink out) except -1 nogil
    cdef bint read_any(self, uint64_t module_id, Cursor cursor, Sink out) except -1 nogil
    cdef int read_json(self, Sink out) except -1 nogil


cdef inline bint is_json(uint64_t module_id) noexcept nogil:
    """The id spells ReJSON-RL, and has the version in its lowest ten bits."""
    return module_id >> 10 == 0x1178948E37E44BULL and 3 <= module_id & 1023 <= 4
