from libc.stdint cimport uint8_t, uint64_t


cdef class KeyFilter:
    cdef frozenset dbs
    cdef frozenset keys  # This is None if every name passes.
    cdef uint64_t key_marks  # Each of `keys` sets one bit, which rules out most other names cheaply.
    cdef frozenset excluded_keys
    cdef double sample
    cdef tuple patterns
    cdef tuple exclusions
    cdef unsigned type_mask
    cdef readonly bint narrows

    cdef int admits(self, uint64_t db, int kind, const uint8_t* key, size_t size) except -1
    cdef int admits_db(self, uint64_t db) except -1
    cdef int admits_name(self, const uint8_t* key, size_t size) except -1
