from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, Sink


cdef enum:
    DEEPEST = 200  # Servers stop at 128 by default, and jq at 256.


cdef struct Shape:
    uint64_t values
    uint64_t memory
    int depth
    bint needs_tidying


cdef int scan_json(const uint8_t* data, size_t size, Shape* shape) except -1 nogil
cdef bint has_controls(const uint8_t* data, size_t size) except -1 nogil
cdef int put_json(Sink out, const uint8_t* data, size_t size, bint needs_tidying) except -1 nogil
cdef int put_quoted(Buffer out, const uint8_t* data, size_t size) except -1 nogil
cdef int put_float(Buffer out, double number) except -1 nogil
cdef int put_decimal(Buffer out, uint64_t digits, int power) except -1 nogil
cdef double times_power_of_ten(double number, int power) noexcept nogil
