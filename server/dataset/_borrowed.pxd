"""Reads objects without changing their reference counts, since each change makes a forked child copy a page.
"""

from cpython.ref cimport PyObject


cdef extern from "Python.h" nogil:
    const char* bytes_data "PyBytes_AS_STRING"(PyObject* data)
    Py_ssize_t bytes_size "PyBytes_GET_SIZE"(PyObject* data)
    bint has_type "Py_IS_TYPE"(PyObject* value, void* kind)


cdef object clone(PyObject* original)


cdef inline bytes copy_of(PyObject* data):
    return bytes_data(data)[:bytes_size(data)]
