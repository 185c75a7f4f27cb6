"""Counts keys in a tree of their segments, in bounded memory.

A segment that looks like an id goes straight to its parent's wildcard. So does any other once the
parent has many children, unless it keeps coming back; its first few keys then stay with the wildcard.
"""

cimport cython
from libc.stdlib cimport calloc, free

from rdbkit.kernels._fingerprints cimport quick_hash

cdef enum:
    MAX_DEPTH = 8
    MAX_SEGMENT_BYTES = 64
    FREE_CHILDREN = 256
    FREE_NODES = MAX_NODES // 2  # The other half is kept for wildcards, and for names that earn a node.
    # These are the classes of bytes. The low two bits are the number of a separator.
    SEPARATOR = 3
    DIGIT = 4
    NOT_HEX = 8
    UNWORDLY = 16

SEPARATORS = (b"", b":", b"/", b"|")
cdef uint8_t CLASSES[256]
CLASSES[:] = [
    SEPARATORS.index(byte) if byte in SEPARATORS
    else DIGIT if byte.isdigit()
    else 0 if byte in b"abcdefABCDEF-.{}"
    else UNWORDLY if byte < b" " or byte == b"@"
    else NOT_HEX
    for byte in (bytes([code]) for code in range(256))
]


cdef inline bint looks_like_id(size_t size, int classes, bint starts_with_digit) noexcept:
    """Accepts a number, date, address, hex digest, UUID or e-mail address, but not `v2` or `ec2`."""
    if size > MAX_SEGMENT_BYTES or classes & UNWORDLY:
        return True
    return classes & DIGIT and not classes & NOT_HEX and (size >= 6 or starts_with_digit)


@cython.final
cdef class PrefixTree:
    def __cinit__(self):
        self.nodes = <Node*>calloc(MAX_NODES, sizeof(Node))
        self.table = <uint32_t*>calloc(TABLE_SLOTS, sizeof(uint32_t))
        self.contenders = <Contender*>calloc(CONTENDERS, sizeof(Contender))
        if self.nodes == NULL or self.table == NULL or self.contenders == NULL:
            raise MemoryError()
        self.labels, self.count = [(0, None, b"")], 1

    def __dealloc__(self):
        free(self.nodes)
        free(self.table)
        free(self.contenders)

    def add(self, bytes key, uint64_t a, uint64_t b, uint64_t c):
        self.count_key(key, len(key), a, b, c)

    def rows(self):
        """Yields each node's parent row, name (None for a wildcard), separator and counts, root first."""
        cdef Node* node
        for index in range(self.count):
            node = &self.nodes[index]
            yield *self.labels[index], (node.keys, node.weights[0], node.weights[1], node.weights[2])

    cdef int count_key(self, const uint8_t* key, size_t size, uint64_t a, uint64_t b, uint64_t c) except -1:
        cdef uint32_t at = 0, child
        cdef size_t start = 0, end, word_end
        cdef int depth, classes, separator
        for depth in range(MAX_DEPTH + 1):
            end, classes = start, 0
            while end < size and not CLASSES[key[end]] & SEPARATOR:
                classes |= CLASSES[key[end]]
                end += 1
            separator = CLASSES[key[end]] if end < size and depth < MAX_DEPTH else 0
            if depth == MAX_DEPTH or looks_like_id(
                end - start, classes, start < end and CLASSES[key[start]] == DIGIT
            ):
                child = self.wildcard(at, separator)
            else:
                word_end = start + word_before_id(key + start, end - start) if classes & DIGIT else start
                if word_end == start:
                    child = self.named(at, key + start, end - start, separator)
                else:
                    child = self.named(at, key + start, word_end - start, 0)
                    child = child and self.wildcard(child, separator)
            if child:
                at = child
            if not child or not separator:
                break
            start = end + 1
        cdef Node* node = &self.nodes[at]
        node.keys += 1
        node.weights[0] += a
        node.weights[1] += b
        node.weights[2] += c
        return 0

    cdef uint32_t new_node(self, uint32_t parent, bytes name, int separator) except? 0:
        """Returns 0 when the tree is full."""
        if self.count == MAX_NODES:
            return 0
        self.labels.append((parent, name, SEPARATORS[separator]))
        self.count += 1
        return self.count - 1

    cdef uint32_t wildcard(self, uint32_t parent, int separator) except? 0:
        if not self.nodes[parent].wildcards[separator]:
            self.nodes[parent].wildcards[separator] = self.new_node(parent, None, separator)
        return self.nodes[parent].wildcards[separator]

    cdef uint32_t named(self, uint32_t parent, const uint8_t* name, size_t size, int separator) except? 0:
        cdef uint64_t hash = quick_hash(name, size, parent * 4 + separator)
        cdef size_t slot = hash % TABLE_SLOTS
        while self.table[slot]:
            if self.nodes[self.table[slot]].hash == hash:
                return self.table[slot]
            slot = (slot + 1) % TABLE_SLOTS
        cdef uint32_t siblings = self.nodes[parent].children
        if self.count == MAX_NODES or not (
            (siblings < FREE_CHILDREN and self.count < FREE_NODES) or self.earns_node(hash, siblings)
        ):
            return self.wildcard(parent, separator)
        cdef uint32_t index = self.new_node(parent, name[:size], separator)
        self.nodes[index].hash = hash
        self.nodes[parent].children += 1
        self.table[slot] = index
        return index

    cdef bint earns_node(self, uint64_t hash, uint32_t siblings) noexcept:
        """Holds a majority vote in each slot. Every name that wins makes it harder for the next."""
        cdef Contender* contender = &self.contenders[(hash >> 20) % CONTENDERS]
        cdef uint16_t tag = hash >> 48
        if not contender.lead:
            contender.tag = tag
        contender.lead += 1 if contender.tag == tag else -1
        if contender.lead < 8 + (siblings - min(siblings, <uint32_t>FREE_CHILDREN)) // 2:
            return False
        contender.lead = 0
        return True


cdef size_t word_before_id(const uint8_t* segment, size_t size) noexcept:
    """Measures `session_` in `session_81f3c2`, or `user` in `user123`. It is 0 without a trailing ID."""
    cdef size_t start = size, at
    cdef int classes = 0
    while start and not CLASSES[segment[start - 1]] & NOT_HEX:
        start -= 1
        classes |= CLASSES[segment[start]]
    if not classes & DIGIT:
        return 0
    if start and segment[start - 1] == b"_":
        return start
    for at in range(start, size):
        if segment[at] == b"-" or segment[at] == b".":
            return at + 1
        if CLASSES[segment[at]] == DIGIT:
            return at if at >= 3 else 0
    return 0
