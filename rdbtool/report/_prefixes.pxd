cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer
from rdbtool.report._patterns cimport PrefixRules


cdef enum:
    WEIGHTS = 4
    MAX_NODES = 1 << 16
    TABLE_SLOTS = 1 << 17
    CONTENDERS = 1 << 14
    SHORTCUTS = 1 << 12
    SETTLED_BITS = 1 << 24


cdef struct Weights:
    uint64_t of[WEIGHTS]


cdef struct Node:
    uint64_t hash
    uint64_t keys  # `keys` and `weights` count the keys that end here.
    Weights weights
    uint32_t names
    bint has_overflowed  # Some names below this node have no node, and are counted under a star.


cdef struct Contender:
    uint32_t tag
    uint32_t lead


cdef struct Shortcut:
    uint64_t hash
    uint32_t node


cdef struct Refusal:
    uint32_t count
    uint32_t parent  # This and `hash` are of the last word that got no node.
    uint64_t hash


cdef struct Tables:
    Node nodes[MAX_NODES]
    uint32_t slots[TABLE_SLOTS]
    Contender contenders[CONTENDERS]
    Shortcut shortcuts[SHORTCUTS]
    uint8_t settled[SETTLED_BITS >> 3]


@cython.final
cdef class PrefixTree:
    cdef readonly PrefixRules rules
    cdef Tables* tables
    cdef list labels
    cdef dict given
    cdef Buffer waiting
    cdef uint32_t count
    cdef int width
    cdef Refusal refusal  # This is about the latest descent.

    cdef int count_key(
        self, const uint8_t* key, size_t size, uint64_t a, uint64_t b, uint64_t c
    ) except -1 nogil
    cdef int count_hashed(
        self, uint64_t hash, const uint8_t* key, size_t size, const Weights* weights
    ) except -1 nogil
    cdef int count_weights(self, const uint8_t* key, size_t size, const Weights* weights) except -1 nogil
    cdef int settle(self) except -1 nogil
    cdef uint32_t descend(self, const uint8_t* pattern, size_t size, uint32_t votes) except? -1 nogil
    cdef inline uint32_t child(
        self, uint32_t parent, const uint8_t* label, size_t size, uint32_t votes
    ) except? -1 nogil
    cdef inline uint32_t refuse(self, uint32_t parent, uint64_t hash, bint is_final) noexcept nogil
    cdef inline bint earns_node(self, uint64_t hash, uint32_t siblings, uint32_t votes) noexcept nogil
