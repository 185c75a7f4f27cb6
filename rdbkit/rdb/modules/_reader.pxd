from libc.stdint cimport uint64_t

from rdbkit.kernels._buffer cimport Buffer, Sink
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.modules._fields cimport Fields


cdef class ModuleReader:
    cdef uint64_t module_id
    cdef readonly str module
    cdef readonly int version
    cdef bint is_json
    cdef Fields fields
    cdef Buffer text
    cdef uint64_t elements
    cdef uint64_t memory

    cdef bint read(self, uint64_t module_id, Cursor cursor, Sink out) except -1
    cdef int read_json(self, Sink out) except -1
