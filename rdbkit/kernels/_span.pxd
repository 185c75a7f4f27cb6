"""All reads of input memory go through `take`, which checks a claimed length before anything is read."""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.kernels._buffer cimport digits_before


cdef extern from "Python.h" nogil:
    PyObject* borrowed_item "PyTuple_GET_ITEM"(PyObject* items, Py_ssize_t index) noexcept
    Py_ssize_t borrowed_count "PyTuple_GET_SIZE"(PyObject* items) noexcept
    const char* borrowed_data "PyBytes_AS_STRING"(PyObject* data) noexcept
    Py_ssize_t borrowed_size "PyBytes_GET_SIZE"(PyObject* data) noexcept


cdef struct Span:
    const uint8_t* at
    const uint8_t* end


cdef struct Item:
    # An Item is one string of a value. For an integer, `data` is NULL until `spell` makes its digits.
    const uint8_t* data
    size_t size
    int64_t number
    uint8_t digits[24]


cdef int overrun(uint64_t count, uint64_t left) except -1 nogil
cdef bytes item_bytes(Item* item)
cdef tuple only_bytes(texts)


cdef inline size_t left_in(const Span* span) noexcept nogil:
    return span.end - span.at


cdef inline Py_ssize_t count_of(tuple items) noexcept nogil:
    return 0 if items is None else borrowed_count(<PyObject*>items)


cdef inline Span span_at(tuple texts, size_t index) noexcept nogil:
    """The tuple must come from `only_bytes`."""
    cdef PyObject* text = borrowed_item(<PyObject*>texts, index)
    cdef const uint8_t* data = <const uint8_t*>borrowed_data(text)
    return Span(data, data + borrowed_size(text))


cdef inline const uint8_t* take(Span* span, uint64_t count) except NULL nogil:
    if count > left_in(span):
        overrun(count, left_in(span))
    span.at += count
    return span.at - count


cdef inline uint64_t little16(const uint8_t* p) noexcept nogil:
    return <uint64_t>p[0] | <uint64_t>p[1] << 8


cdef inline uint64_t little32(const uint8_t* p) noexcept nogil:
    return little16(p) | little16(p + 2) << 16


cdef inline uint64_t little64(const uint8_t* p) noexcept nogil:
    return little32(p) | little32(p + 4) << 32


cdef inline uint64_t big32(const uint8_t* p) noexcept nogil:
    return <uint64_t>p[0] << 24 | <uint64_t>p[1] << 16 | <uint64_t>p[2] << 8 | p[3]


cdef inline uint64_t big64(const uint8_t* p) noexcept nogil:
    return big32(p) << 32 | big32(p + 4)


cdef inline int64_t signed_little(const uint8_t* p, int width) noexcept nogil:
    """Reads a two's complement integer of 1, 2, 3, 4 or 8 bytes."""
    cdef uint64_t bits
    if width == 8:
        return <int64_t>little64(p)
    if width == 4:
        bits = little32(p)
    elif width == 3:
        bits = little16(p) | <uint64_t>p[2] << 16
    elif width == 2:
        bits = little16(p)
    else:
        bits = p[0]
    return <int64_t>(bits << (64 - 8 * width)) >> (64 - 8 * width)


cdef inline void set_number(Item* item, int64_t number) noexcept nogil:
    item.data = NULL
    item.number = number


cdef inline int take_string(Span* span, uint64_t size, Item* item) except -1 nogil:
    item.data = take(span, size)
    item.size = size
    return 0


cdef inline Item* spell(Item* item) noexcept nogil:
    cdef uint8_t* start
    if item.data == NULL:
        if item.number >= 0:
            start = digits_before(item.digits + 24, item.number)
        else:
            start = digits_before(item.digits + 24, 0 - <uint64_t>item.number) - 1
            start[0] = b"-"
        item.data = start
        item.size = item.digits + 24 - start
    return item
