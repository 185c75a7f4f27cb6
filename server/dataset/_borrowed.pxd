"""Reads objects without changing their reference counts, since each change makes a forked child copy a page.
"""

from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t


cdef extern from "Python.h" nogil:
    const char* text_of "PyBytes_AS_STRING"(PyObject* data)
    Py_ssize_t size_of "PyBytes_GET_SIZE"(PyObject* data)
    double float_of "PyFloat_AS_DOUBLE"(PyObject* number)
    bint has_type "Py_IS_TYPE"(PyObject* value, void* kind)


cdef struct Pair:
    PyObject* key
    PyObject* value


cdef Py_ssize_t slot_offset(object descriptor) except -1
cdef size_t mapping_size(PyObject* mapping) noexcept
cdef bint next_pair(PyObject* mapping, Py_ssize_t* position, Pair* pair) noexcept
cdef object clone(PyObject* original)


cdef inline const uint8_t* data_of(PyObject* data) noexcept:
    return <const uint8_t*>text_of(data)


cdef inline bytes copy_of(PyObject* data):
    return text_of(data)[:size_of(data)]


cdef inline PyObject** slot_in(PyObject* owner, Py_ssize_t offset) noexcept:
    return <PyObject**>(<char*>owner + offset)
