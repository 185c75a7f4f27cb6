from cpython.ref cimport PyObject
from libc.string cimport memcmp


cdef extern from "Python.h":  # These take bare pointers, so that no reference count is written.
    const char* member_text "PyBytes_AS_STRING"(PyObject* member) nogil
    Py_ssize_t member_size "PyBytes_GET_SIZE"(PyObject* member) nogil


cdef struct Ranked:
    double score
    PyObject* member


cdef inline bint is_before(Ranked a, Ranked b) noexcept nogil:
    if a.score != b.score:
        return a.score < b.score
    cdef Py_ssize_t size_a = member_size(a.member), size_b = member_size(b.member)
    cdef int sign = memcmp(member_text(a.member), member_text(b.member), min(size_a, size_b))
    return sign < 0 if sign else size_a < size_b
