cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, Sink, put


cdef enum:
    BATCH_ROWS = 1 << 16


cdef class Column:
    cdef Sink values
    cdef uint8_t presence[BATCH_ROWS >> 3]
    cdef size_t rows, present


@cython.final
cdef class Numbers(Column):
    pass


@cython.final
cdef class Texts(Column):
    cdef Buffer offsets

    cdef int add(self, const uint8_t* data, size_t size) except -1
    cdef int add_null(self) except -1


@cython.final
cdef class Labels(Column):
    cdef Texts labels
    cdef uint32_t slots[2 * BATCH_ROWS]
    cdef Buffer hashes

    cdef int add(self, const uint8_t* data, size_t size, uint64_t hash) except -1


cdef inline void mark_row(Column column, bint is_present) noexcept:
    column.presence[column.rows // 8] |= is_present << column.rows % 8
    column.present += is_present
    column.rows += 1


cdef inline int add_long(Numbers column, int64_t number, bint is_present) except -1:
    mark_row(column, is_present)
    return put(column.values, &number, 8)


cdef inline int add_int(Numbers column, uint32_t number, bint is_present) except -1:
    mark_row(column, is_present)
    return put(column.values, &number, 4)


cdef inline int add_double(Numbers column, double number, bint is_present) except -1:
    mark_row(column, is_present)
    return put(column.values, &number, 8)
