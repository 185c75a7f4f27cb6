"""Counts keys in a tree of the words of their patterns, exactly and in bounded memory.

Some IDs look like words, as user names do. So once a node has many children, a new word goes to a star,
unless it earns a node by coming back often or by being heavy. Keys that went to a star wait before they are
counted, and a word that was once counted under a star never earns a node. A node so has all of its keys.
"""

cimport cython
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from rdbkit.kernels._buffer cimport put
from rdbkit.kernels._fingerprints cimport stable_hash
from rdbkit.kernels._keyed_hashes cimport fold
from rdbtool.report._patterns cimport JOINER, SEPARATOR

cdef enum:
    FREE_CHILDREN = 256
    FREE_NODES = MAX_NODES // 2  # The other half is kept for stars, and for words that earn a node.
    WAITING_BYTES = 4 << 20
    BYTES_A_VOTE = 16 << 10
    MOST_VOTES = 1 << 20


cdef struct Waiting:  # The pattern's bytes follow.
    Weights weights
    Refusal refusal
    uint32_t node
    uint32_t size


cdef inline uint32_t* slot_for(Tables* tables, uint64_t hash) noexcept nogil:
    cdef size_t slot = hash % TABLE_SLOTS
    while tables.slots[slot] and tables.nodes[tables.slots[slot]].hash != hash:
        slot = (slot + 1) % TABLE_SLOTS
    return &tables.slots[slot]


cdef inline size_t bit_for(uint64_t hash) noexcept nogil:
    return (hash >> 17) % SETTLED_BITS


cdef inline void add_to(Node* node, const Weights* weights) noexcept nogil:
    cdef int index
    node.keys += 1
    for index in range(WEIGHTS):
        node.weights.of[index] += weights.of[index]


cdef tuple counts_of(const Node* node, int width):
    return (node.keys, *[node.weights.of[index] for index in range(width)])


@cython.final
cdef class PrefixTree:
    """Each key has `width` weights, which are added up."""

    def __cinit__(self, PrefixRules rules=None, *, int width=3):
        if not 0 <= width <= WEIGHTS:
            raise ValueError("too many weights")
        self.tables = <Tables*>calloc(1, sizeof(Tables))
        if self.tables == NULL:
            raise MemoryError()
        self.rules, self.width, self.waiting = PrefixRules() if rules is None else rules, width, Buffer()
        self.given = {glob: number for number, glob in enumerate(dict.fromkeys(self.rules.globs), 1)}
        if len(self.given) >= FREE_NODES:
            raise ValueError("too many globs")
        self.labels, self.count = [], 1 + len(self.given)

    def __dealloc__(self):
        free(self.tables)

    def add(self, bytes key not None, *weights):
        cdef Weights added
        for index in range(WEIGHTS):
            added.of[index] = weights[index] if index < len(weights) else 0
        self.count_weights(key, len(key), &added)

    def rows(self):
        """Yields each node's parent row, word, separator, `has_overflowed` and counts, root first."""
        cdef size_t skipped = len(self.given)
        cdef Node* node = self.tables.nodes
        self.settle()
        yield 0, b"", b"", node.has_overflowed, counts_of(node, self.width)
        for index, (parent, label) in enumerate(self.labels, 1 + skipped):
            node = &self.tables.nodes[<size_t>index]
            cut = len(label) - bool(label and self.rules.classes[label[-1]] & (SEPARATOR | JOINER))
            counts = counts_of(node, self.width)
            yield parent and parent - skipped, label[:cut], label[cut:], node.has_overflowed, counts

    def given_rows(self):
        for glob, index in self.given.items():
            yield glob, counts_of(&self.tables.nodes[<size_t>index], self.width)

    cdef int count_key(
        self, const uint8_t* key, size_t size, uint64_t a, uint64_t b, uint64_t c
    ) except -1 nogil:
        cdef Weights weights
        weights.of[0], weights.of[1], weights.of[2], weights.of[3] = a, b, c, 0
        return self.count_weights(key, size, &weights)

    cdef int count_hashed(
        self, uint64_t hash, const uint8_t* key, size_t size, const Weights* weights
    ) except -1 nogil:
        """Takes the hash that equal rules have given to the key's pattern."""
        cdef Shortcut* shortcut = &self.tables.shortcuts[hash % SHORTCUTS]
        if shortcut.hash != hash:
            return self.count_weights(key, size, weights)
        add_to(&self.tables.nodes[shortcut.node], weights)
        return 0

    cdef int count_weights(
        self, const uint8_t* key, size_t size, const Weights* weights
    ) except -1 nogil:
        self.rules.apply(key, size)
        cdef const uint8_t* pattern = self.rules.pattern
        size = self.rules.size
        cdef uint64_t hash = self.rules.hash, heaviest = 0
        cdef Shortcut* shortcut = &self.tables.shortcuts[hash % SHORTCUTS]
        cdef Waiting waiting
        cdef uint32_t node
        cdef int index
        if shortcut.hash != hash:
            for index in range(WEIGHTS):
                heaviest = max(heaviest, weights.of[index])
            self.refusal.count = 0
            if self.rules.is_given:
                with gil:
                    node = self.given[pattern[:size]]
            else:
                node = self.descend(pattern, size, 1 + min(heaviest // BYTES_A_VOTE, <uint64_t>MOST_VOTES))
            if self.refusal.count:
                waiting.weights, waiting.refusal = weights[0], self.refusal
                waiting.node, waiting.size = node, size
                put(self.waiting, &waiting, sizeof(Waiting))
                put(self.waiting, pattern, size)
                return self.settle() if self.waiting.size >= WAITING_BYTES else 0
            shortcut.hash, shortcut.node = hash, node
        add_to(&self.tables.nodes[shortcut.node], weights)
        return 0

    cdef int settle(self) except -1 nogil:
        """Counts the keys that wait."""
        cdef Waiting waiting
        cdef size_t at = 0
        while at < self.waiting.size:
            memcpy(&waiting, self.waiting.data + at, sizeof(Waiting))
            at += sizeof(Waiting)
            if waiting.refusal.count == 1 and not slot_for(self.tables, waiting.refusal.hash)[0]:
                self.refuse(waiting.refusal.parent, waiting.refusal.hash, True)
            else:
                waiting.node = self.descend(self.waiting.data + at, waiting.size, 0)
            add_to(&self.tables.nodes[waiting.node], &waiting.weights)
            at += waiting.size
        self.waiting.size = 0
        return 0

    cdef uint32_t descend(self, const uint8_t* pattern, size_t size, uint32_t votes) except? -1 nogil:
        """Returns the pattern's node, or an ancestor if the tree is full. Without votes, the way is final."""
        cdef uint32_t at = 0, child
        cdef size_t start = 0, end
        cdef bint is_last
        cdef uint8_t star[2]
        while True:
            end = start
            while end < size and not self.rules.classes[pattern[end]] & (SEPARATOR | JOINER):
                end += 1
            is_last = end == size
            child = self.child(at, pattern + start, end - start + (not is_last), votes)
            if not child:
                star[0], star[1] = b"*", 0 if is_last else pattern[end]
                child = self.child(at, star, 2 - is_last, votes)
            if not child or is_last:
                return child or at
            at, start = child, end + 1

    cdef inline uint32_t child(
        self, uint32_t parent, const uint8_t* label, size_t size, uint32_t votes
    ) except? -1 nogil:
        """A label is a word with the separator after it. Returns 0 if it has no node."""
        cdef Tables* tables = self.tables
        cdef uint64_t hash = fold(stable_hash(label, size) + parent, 0x9E3779B97F4A7C15ULL)
        cdef uint32_t* slot = slot_for(tables, hash)
        if slot[0]:
            return slot[0]
        cdef size_t bit = bit_for(hash)
        cdef Node* above = &tables.nodes[parent]
        cdef bint is_star = size and label[0] == b"*"
        cdef bint is_free = above.names < FREE_CHILDREN and self.count < FREE_NODES
        if self.count == MAX_NODES or not (is_star or is_free or self.earns_node(hash, above.names, votes)):
            return self.refuse(parent, hash, not votes)
        if not is_star and above.has_overflowed and tables.settled[bit // 8] >> bit % 8 & 1:
            return self.refuse(parent, hash, not votes)
        with gil:
            self.labels.append((parent, label[:size]))
        slot[0], tables.nodes[self.count].hash = self.count, hash
        above.names += not is_star
        self.count += 1
        return self.count - 1

    cdef inline uint32_t refuse(self, uint32_t parent, uint64_t hash, bint is_final) noexcept nogil:
        self.refusal = Refusal(self.refusal.count + 1, parent, hash)
        if is_final:
            self.tables.nodes[parent].has_overflowed = True
            self.tables.settled[bit_for(hash) // 8] |= 1 << bit_for(hash) % 8
        return 0

    cdef inline bint earns_node(self, uint64_t hash, uint32_t siblings, uint32_t votes) noexcept nogil:
        """Holds a majority vote in each slot. Every word that wins makes it harder for the next."""
        if not votes:
            return False
        cdef Contender* contender = &self.tables.contenders[(hash >> 41) % CONTENDERS]
        if contender.tag == <uint32_t>hash:
            contender.lead += votes
        elif contender.lead >= votes:
            contender.lead -= votes
            return False
        else:
            contender.tag, contender.lead = <uint32_t>hash, votes
        if contender.lead < 8 + (siblings - min(siblings, <uint32_t>FREE_CHILDREN)) // 2:
            return False
        contender.lead = 0
        return True
