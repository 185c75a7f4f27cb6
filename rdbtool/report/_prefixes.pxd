from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t


cdef enum:
    WEIGHTS = 3
    MAX_NODES = 1 << 16
    TABLE_SLOTS = 1 << 17
    CONTENDERS = 1 << 14


cdef struct Node:
    uint64_t hash
    uint64_t keys  # `keys` and `weights` count the keys that end here.
    uint64_t weights[WEIGHTS]
    uint32_t children
    uint32_t wildcards[4]  # These are the wildcard children, one per separator.


cdef struct Contender:
    uint16_t tag
    uint16_t lead


cdef class PrefixTree:
    cdef Node* nodes
    cdef uint32_t* table
    cdef Contender* contenders
    cdef list labels
    cdef uint32_t count

    cdef int count_key(self, const uint8_t* key, size_t size, uint64_t a, uint64_t b, uint64_t c) except -1
    cdef uint32_t new_node(self, uint32_t parent, bytes name, int separator) except? 0
    cdef uint32_t wildcard(self, uint32_t parent, int separator) except? 0
    cdef uint32_t named(self, uint32_t parent, const uint8_t* name, size_t size, int separator) except? 0
    cdef bint earns_node(self, uint64_t hash, uint32_t siblings) noexcept
