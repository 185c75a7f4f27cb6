from libc.stdint cimport uint8_t, uint32_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer


cdef enum:
    COMMON = 0  # This name stands for all that belongs to no key.
    PATTERNED = 1  # This name stands for every key that a SORT can read by a pattern.


cdef enum Mark:
    FOREIGN = 1  # A real server must run the group.
    TIED = 2  # The key can change, or matter, without being named, as a time series with a rule does.
    WHOLLY_NEEDED = 4
    TOUCHED = 8


cdef struct Node:
    uint64_t name
    uint64_t needed_before  # The commands with a lower number that write this name are needed.
    uint32_t parent
    uint32_t marks  # TIED is a node's own mark. Each of the others is read from its group's root.


cdef class NameSet:
    cdef uint64_t* words
    cdef size_t count

    cdef void add(self, uint64_t name) noexcept
    cdef bint has(self, uint64_t name) noexcept


cdef class Groups:
    cdef Buffer nodes, slots
    cdef size_t count, capacity
    cdef tuple patterns

    cdef uint64_t name_of(self, const uint8_t* key, size_t size) except? 0
    cdef uint32_t* slot_of(self, uint64_t name) noexcept
    cdef Node* find(self, uint64_t name) noexcept
    cdef Py_ssize_t add(self, uint64_t name) except -1
    cdef Node* root(self, Node* node) noexcept
    cdef void join(self, size_t first, size_t second) noexcept


cdef inline Node* node_at(Groups groups, size_t number) noexcept:
    return <Node*>groups.nodes.data + number
