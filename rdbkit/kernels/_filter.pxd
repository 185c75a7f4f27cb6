from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.kernels._fingerprints cimport FingerprintSet


cdef Py_ssize_t first_match(tuple globs, const uint8_t* key, size_t size) noexcept nogil


cdef class KeyFilter:
    cdef frozenset dbs
    cdef Buffer db_numbers
    cdef FingerprintSet keys  # This is None if every name passes.
    cdef uint64_t key_marks  # Each of `keys` sets one bit, which rules out most other names cheaply.
    cdef FingerprintSet excluded_keys
    cdef double sample
    cdef tuple patterns
    cdef tuple exclusions
    cdef unsigned type_mask
    cdef readonly bint narrows

    cdef int admits(self, uint64_t db, int kind, const uint8_t* key, size_t size) except -1 nogil
    cdef int admits_db(self, uint64_t db) except -1 nogil
    cdef int admits_name(self, const uint8_t* key, size_t size) except -1 nogil
