"""Keeps sets and groups of key names, each name being a hash of a key without its database.

If two keys get one name, or a set wrongly claims a name, then more is replayed than is needed, but no less.
"""

cimport cython
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memset

from rdbkit.kernels._buffer cimport put, room
from rdbkit.kernels._fingerprints cimport mix, stable_hash
from rdbkit.kernels._keyed_hashes cimport fold


cdef inline uint64_t bits_of(uint64_t name) noexcept:
    cdef uint64_t spread = fold(name, 0x9E3779B97F4A7C15ULL), one = 1
    cdef uint64_t two_bits = one << (spread & 63) | one << (spread >> 6 & 63)
    return two_bits | one << (spread >> 12 & 63) | one << (spread >> 18 & 63)


@cython.final
cdef class NameSet:
    """Is a Bloom filter that has all the bits of a name in one word."""

    def __cinit__(self, size_t size_bytes):
        self.count = min(size_bytes // 8 + 1, <size_t>1 << 32)
        self.words = <uint64_t*>calloc(self.count, 8)
        if self.words == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.words)

    cdef void add(self, uint64_t name) noexcept:
        self.words[(name >> 32) * self.count >> 32] |= bits_of(name)

    cdef bint has(self, uint64_t name) noexcept:
        return self.words[(name >> 32) * self.count >> 32] & bits_of(name) == bits_of(name)


@cython.final
cdef class Groups:
    """Joins the names that depend on each other. A group's root is its lowest name.

    `patterns` are the prefixes and suffixes by which some SORT reads keys.
    """

    def __init__(self, patterns):
        self.nodes, self.slots, self.patterns = Buffer(), Buffer(), tuple(patterns)

    cdef uint64_t name_of(self, const uint8_t* key, size_t size) except? 0:
        cdef bytes prefix, suffix
        for prefix, suffix in self.patterns:
            if (
                size >= <size_t>(len(prefix) + len(suffix))
                and not memcmp(key, <char*>prefix, len(prefix))
                and not memcmp(key + size - len(suffix), <char*>suffix, len(suffix))
            ):
                return PATTERNED
        return stable_hash(key, size)

    cdef uint32_t* slot_of(self, uint64_t name) noexcept:
        """A slot has its node's number plus one, or 0 if it is free."""
        cdef uint32_t* slots = <uint32_t*>self.slots.data
        cdef size_t at = mix(name, 0) & (self.capacity - 1)
        while slots[at] and node_at(self, slots[at] - 1).name != name:
            at = (at + 1) & (self.capacity - 1)
        return slots + at

    cdef Node* find(self, uint64_t name) noexcept:
        cdef uint32_t slot = self.slot_of(name)[0] if self.count else 0
        return node_at(self, slot - 1) if slot else NULL

    cdef Py_ssize_t add(self, uint64_t name) except -1:
        """Returns the number of the name's node. Pointers to nodes are not valid afterwards."""
        cdef size_t number
        cdef Node node = Node(name, 0, self.count, 0)
        if 2 * self.count >= self.capacity:
            if self.count >> 31:
                raise MemoryError()
            self.capacity = max(2 * self.capacity, <size_t>64)
            memset(room(self.slots, 4 * self.capacity), 0, 4 * self.capacity)
            for number in range(self.count):
                self.slot_of(node_at(self, number).name)[0] = number + 1
        cdef uint32_t* slot = self.slot_of(name)
        if not slot[0]:
            put(self.nodes, &node, sizeof(node))
            self.count += 1
            slot[0] = self.count
        return slot[0] - 1

    cdef Node* root(self, Node* node) noexcept:
        while node_at(self, node.parent) != node:
            node.parent = node_at(self, node.parent).parent
            node = node_at(self, node.parent)
        return node

    cdef void join(self, size_t first, size_t second) noexcept:
        cdef Node* low = self.root(node_at(self, first))
        cdef Node* high = self.root(node_at(self, second))
        if high.name < low.name:
            low, high = high, low
        high.parent = low.parent
