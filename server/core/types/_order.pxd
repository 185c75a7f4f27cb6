cimport cython

from server.core.algorithms._blocks cimport Text
from server.core.algorithms._cell cimport Cell


cdef struct Ranked:
    double score
    const Cell* member


cdef struct Run:
    Ranked last  # This copy lets a search find the run without reading its entries.
    Ranked* entries
    size_t size


cdef struct Place:
    size_t run
    size_t offset


@cython.final
cdef class Order:
    cdef Run* runs  # No run is empty.
    cdef size_t* sums  # This is NULL after a run has been added or removed.
    cdef size_t run_count, count

    cdef int add(self, double score, const Cell* member) except -1
    cdef int remove(self, double score, const Cell* member) except -1
    cdef Py_ssize_t rank(self, double score, Text member) except -1
    cdef list between(self, size_t start, size_t stop)
    cdef Place find(self, double score, Text member) noexcept
    cdef Place place_of(self, size_t rank) except *
    cdef size_t* tree(self) except NULL
    cdef void note_change(self, size_t index, Py_ssize_t gain) noexcept
    cdef int insert(self, Place place, Ranked entry) except -1
    cdef int split(self, size_t index) except -1
    cdef int insert_run(self, size_t index, const Ranked* entries, size_t size) except -1
    cdef void drop_run(self, size_t index) noexcept
    cdef void forget_tree(self) noexcept
