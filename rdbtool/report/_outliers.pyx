"""Finds the top keys, and the crowded hash slots and expiry times, in one pass and bounded memory."""

cimport cython
from rdbkit.kernels._allocation cimport leading_zeros
from rdbkit.kernels._fingerprints cimport prefetch
from rdbkit.kernels._span cimport item_bytes
from rdbkit.rdb.grammar._visitor cimport KIND_MODULE, NO_DEADLINE, encoding_of

import heapq

from rdbkit.rdb.grammar.module_ids import split_module_id


@cython.final
cdef class TopKeys:
    """Keeps the keys with the highest scores. In a tie, the earlier key in the file wins."""

    def __init__(self, size_t most):
        self.heap, self.most, self.to_beat = [], most, 0 if most else <uint64_t>-1

    def ranked(self):
        return [(score, *key) for score, _, *key in sorted(self.heap, reverse=True)]

    cdef int enter(self, uint64_t score, Head head, uint64_t memory) except -1 with gil:
        """The score must be above `to_beat`."""
        deadline = None if head.deadline == NO_DEADLINE else head.deadline
        module = split_module_id(head.module_id)[0] if head.encoding.kind == KIND_MODULE else None
        key = (head.db, item_bytes(&head.key), encoding_of(head), head.size, head.elements, deadline, memory)
        return self.push((score, -<int64_t>head.offset, *key, module))

    cdef int absorb(self, TopKeys later) except -1:
        for entry in later.heap:
            self.push(entry)
        later.heap, later.to_beat = [], self.to_beat

    cdef int push(self, tuple entry) except -1:
        heapq.heappush(self.heap, entry)
        if <size_t>len(self.heap) > self.most:
            heapq.heappop(self.heap)
        if <size_t>len(self.heap) == self.most:
            self.to_beat = self.heap[0][0]


cdef inline bint is_example(uint64_t count) noexcept nogil:
    """Picks the 8th, the 64th, the 512th key and so on."""
    return count >= 8 and not count & (count - 1) and (63 - leading_zeros(count)) % 3 == 0


cdef int note_example(dict examples, size_t at, const uint8_t* key, size_t size) except -1 with gil:
    examples.setdefault(at, []).append(key[:min(size, <size_t>1024)])


cdef inline size_t step_of(uint64_t seconds) noexcept nogil:
    """There are four steps per doubling."""
    cdef int power = 61 - leading_zeros(seconds | 4)
    return 4 * power + (seconds >> power)


cdef object start_of(object step):
    return step if step < 8 else (4 + step % 4) << (step // 4 - 1)


cdef list rows_of(Load* loads, size_t count):
    return [(at, loads[at].keys, loads[at].memory) for at in range(count) if loads[at].keys]


@cython.final
cdef class Hotspots:
    """Seconds compete for table entries by majority vote, so a crowded second can miss its first keys."""

    def __init__(self, int64_t origin_ms):
        self.origin_ms, self.slot_examples, self.second_examples = origin_ms, {}, {}

    def by_slot(self, uint64_t least_keys, uint64_t least_memory):
        """Returns the number, keys, memory and examples of each slot that reaches either limit."""
        self.settle()
        return [
            (*row, self.slot_examples.get(row[0], []))
            for row in rows_of(self.slots, SLOT_COUNT)
            if row[1] >= least_keys or row[2] >= least_memory
        ]

    def by_second(self):
        return [
            (self.seconds[at].at, self.seconds[at].load.keys, self.seconds[at].load.memory,
             self.second_examples.get(at, []))
            for at in range(WATCHED_SECONDS)
            if self.seconds[at].load.keys
        ]

    def by_step(self):
        """Returns each step's start and end in seconds from the origin, and its expiring keys and memory."""
        return [(start_of(step), start_of(step + 1), *rest) for step, *rest in rows_of(self.steps, STEPS)]

    cdef inline void settle(self) noexcept nogil:
        """A key is added to its slot one key late, when the slot has been prefetched."""
        cdef size_t at = self.last_slot
        cdef Load* load = &self.slots[at]
        load.keys, load.memory = load.keys + self.last_key.keys, load.memory + self.last_key.memory
        self.last_key = Load(0, 0)
        if is_example(load.keys):
            self.wants_example[at >> 3] |= 1 << (at & 7)

    cdef int count_key(
        self, const uint8_t* key, size_t size, size_t slot, int64_t deadline, uint64_t memory
    ) except -1 nogil:
        cdef size_t at = slot
        cdef Load* load
        prefetch(&self.slots[at])
        self.settle()
        self.last_slot, self.last_key = at, Load(1, memory)
        if self.wants_example[at >> 3] >> (at & 7) & 1:
            self.wants_example[at >> 3] ^= 1 << (at & 7)
            note_example(self.slot_examples, at, key, size)
        if deadline == NO_DEADLINE:
            return 0
        load = &self.steps[step_of(max(deadline, self.origin_ms) // 1000 - self.origin_ms // 1000)]
        load.keys, load.memory = load.keys + 1, load.memory + memory
        cdef int64_t due = deadline // 1000
        at = <uint64_t>due % WATCHED_SECONDS
        cdef Second* second = &self.seconds[at]
        if second.at != due and second.lead:
            second.lead -= 1
            return 0
        if second.at != due:
            if second.load.keys >= 8:
                with gil:
                    del self.second_examples[at]
            second.at, second.load = due, Load(0, 0)
        second.lead, second.load = second.lead + 1, Load(second.load.keys + 1, second.load.memory + memory)
        if is_example(second.load.keys):
            note_example(self.second_examples, at, key, size)
        return 0
