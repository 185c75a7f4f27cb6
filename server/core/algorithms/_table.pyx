"""A mapping from bytes, with what a dict lacks: a random item in O(1), a scan cursor, and no pauses.

Items lie side by side, and the last one fills the gap that a removal leaves. An item therefore only ever
moves to a lower position, and a scan that goes from the last position down to 0 misses none.
Buckets are added one at a time (linear hashing), so the table is never rebuilt.
"""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport UINT32_MAX
from libc.string cimport memcmp, memcpy, memset

from server.core.algorithms._column cimport release, reserve, trim

cdef object MISSING = object()


# Nothing in a table refers back to it, and the garbage collector would take long to find that out.
@cython.no_gc
cdef class Table:
    def __cinit__(self):
        self.slots.width, self.buckets.width = sizeof(Slot), sizeof(uint32_t)
        reserve(&self.buckets, 1)
        self.bucket(0)[0] = 0

    def __init__(self, items=()):
        for key, value in items:
            self[key] = value

    def __dealloc__(self):
        cdef size_t position
        for position in range(self.count):
            Py_DECREF(<object>slot_at(self, position).key)
            Py_DECREF(<object>slot_at(self, position).value)
        release(&self.slots)
        release(&self.buckets)

    def __len__(self):
        return self.count

    def __contains__(self, bytes key not None):
        return self.find(key) >= 0

    def __getitem__(self, bytes key not None):
        cdef Py_ssize_t position = self.find(key)
        if position < 0:
            raise KeyError(key)
        return <object>slot_at(self, position).value

    def __setitem__(self, bytes key not None, value):
        cdef Py_ssize_t position = self.find(key)
        if position < 0:
            self.append(key, value)
        else:
            replace_value(slot_at(self, position), value)

    def __delitem__(self, key):
        self.pop(key)

    def __iter__(self):
        return iter(self.keys())

    def get(self, bytes key not None, default=None):
        cdef Py_ssize_t position = self.find(key)
        return default if position < 0 else <object>slot_at(self, position).value

    def pop(self, bytes key not None, default=MISSING):
        cdef Py_ssize_t position = self.find(key)
        if position >= 0:
            return self.remove_at(position)
        if default is MISSING:
            raise KeyError(key)
        return default

    def keys(self):
        cdef size_t position
        return [<object>slot_at(self, position).key for position in range(self.count)]

    def values(self):
        cdef size_t position
        return [<object>slot_at(self, position).value for position in range(self.count)]

    def items(self):
        return zip(self.keys(), self.values())

    def key_at(self, size_t position):
        if position >= self.count:
            raise IndexError(position)
        return <object>slot_at(self, position).key

    def scan(self, uint64_t cursor, uint64_t count):
        """Returns the next cursor and up to `count` keys. A scan starts and ends at cursor 0."""
        cdef size_t end = min(cursor or self.count, self.count), position
        cdef size_t start = end - min(count, end)
        return start, [<object>slot_at(self, position).key for position in range(start, end)]

    def discard_some(self, size_t count):
        """Removes up to `count` items, so that a huge table can be emptied in short steps."""
        for _ in range(min(count, self.count)):
            self.remove_at(self.count - 1)

    cdef uint32_t* bucket(self, uint32_t hash) noexcept:
        cdef size_t index = hash & self.mask
        return <uint32_t*>item_at(&self.buckets, hash & (2 * self.mask + 1) if index < self.split else index)

    cdef Py_ssize_t find(self, bytes key) except -2:
        """Returns the key's position, or -1."""
        cdef uint32_t wanted = <uint32_t>hash(key), link = self.bucket(wanted)[0]
        cdef Slot* slot
        while link:
            slot = slot_at(self, link - 1)
            if slot.hash == wanted and is_same(<bytes>slot.key, key):
                return link - 1
            link = slot.next
        return -1

    cdef Py_ssize_t append(self, bytes key, object value) except -1:
        """The key must not be in the table yet."""
        if self.count == UINT32_MAX - 1:
            raise MemoryError("a table holds at most 2**32 - 2 items")
        reserve(&self.slots, self.count + 1)
        if self.count > self.mask + self.split:
            self.add_bucket()
        cdef Slot* slot = slot_at(self, self.count)
        memset(slot, 0, self.slots.width)
        slot.hash = <uint32_t>hash(key)
        Py_INCREF(key)
        Py_INCREF(value)
        slot.key, slot.value = <PyObject*>key, <PyObject*>value
        self.count += 1
        slot.next = self.bucket(slot.hash)[0]
        self.bucket(slot.hash)[0] = self.count
        return self.count - 1

    cdef object remove_at(self, size_t position):
        cdef Slot* slot = slot_at(self, position)
        key, value = <object>slot.key, <object>slot.value
        Py_DECREF(key)
        Py_DECREF(value)
        self.link_to(position)[0] = slot.next
        self.count -= 1
        if position != self.count:
            self.link_to(self.count)[0] = position + 1
            memcpy(slot, slot_at(self, self.count), self.slots.width)
        trim(&self.slots, self.count)
        while self.mask + self.split > 4 * self.count + 64:
            self.drop_bucket()
        return value

    cdef uint32_t* link_to(self, size_t position) noexcept:
        cdef uint32_t* link = self.bucket(slot_at(self, position).hash)
        while link[0] != position + 1:
            link = &slot_at(self, link[0] - 1).next
        return link

    cdef int add_bucket(self) except -1:
        reserve(&self.buckets, self.mask + self.split + 2)
        cdef uint32_t* old = <uint32_t*>item_at(&self.buckets, self.split)
        cdef uint32_t chain = old[0]
        old[0] = (<uint32_t*>item_at(&self.buckets, self.mask + 1 + self.split))[0] = 0
        self.split += 1
        if self.split > self.mask:
            self.mask, self.split = 2 * self.mask + 1, 0
        relink(self, chain)
        return 0

    cdef void drop_bucket(self) noexcept:
        cdef uint32_t chain = (<uint32_t*>item_at(&self.buckets, self.mask + self.split))[0]
        if not self.split:
            self.mask //= 2
            self.split = self.mask + 1
        self.split -= 1
        relink(self, chain)
        trim(&self.buckets, self.mask + self.split + 1)


cdef inline bint is_same(bytes a, bytes b) noexcept:
    return len(a) == len(b) and memcmp(<char*>a, <char*>b, len(a)) == 0


cdef void relink(Table table, uint32_t chain) noexcept:
    cdef Slot* slot
    cdef uint32_t* bucket
    while chain:
        slot = slot_at(table, chain - 1)
        bucket = table.bucket(slot.hash)
        chain, slot.next, bucket[0] = slot.next, bucket[0], chain


@cython.final
@cython.no_gc
cdef class TimedTable(Table):
    """Items with an expiry time are also kept in a heap, with the soonest first."""

    def __cinit__(self):
        self.slots.width, self.heap.width = sizeof(TimedSlot), sizeof(Due)

    def __dealloc__(self):
        release(&self.heap)

    def soonest(self):
        """Returns the key that expires first and its expiry time, or None."""
        return self.timed_at(0) if self.timed else None

    def timed_at(self, size_t rank):
        """Returns the key at this place in the heap, and its expiry time."""
        if rank >= self.timed:
            raise IndexError(rank)
        return <object>slot_at(self, due_at(self, rank).position).key, due_at(self, rank).deadline

    cdef object remove_at(self, size_t position):
        self.clear_deadline(position)
        value = Table.remove_at(self, position)
        if position < self.count and timed_at(self, position).rank:
            due_at(self, timed_at(self, position).rank - 1).position = position
        return value

    cdef int set_deadline(self, size_t position, int64_t deadline) except -1:
        cdef TimedSlot* slot = timed_at(self, position)
        if not slot.rank:
            reserve(&self.heap, self.timed + 1)
            self.timed += 1
            slot.rank = self.timed
        slot.deadline = deadline
        self.settle(slot.rank - 1, Due(deadline, position))
        return 0

    cdef void clear_deadline(self, size_t position) noexcept:
        cdef size_t rank = timed_at(self, position).rank
        if rank:
            timed_at(self, position).rank = 0
            self.timed -= 1
            if rank <= self.timed:
                self.settle(rank - 1, due_at(self, self.timed)[0])
            trim(&self.heap, self.timed)

    cdef void settle(self, size_t rank, Due due) noexcept:
        """Puts `due` in the heap's free place at `rank`, and moves it up or down to where it belongs."""
        cdef size_t child
        while rank and due_at(self, (rank - 1) // 2).deadline > due.deadline:
            place(self, rank, due_at(self, (rank - 1) // 2)[0])
            rank = (rank - 1) // 2
        while 2 * rank + 1 < self.timed:
            child = 2 * rank + 1
            if child + 1 < self.timed:
                child += due_at(self, child + 1).deadline < due_at(self, child).deadline
            if due_at(self, child).deadline >= due.deadline:
                break
            place(self, rank, due_at(self, child)[0])
            rank = child
        place(self, rank, due)


cdef inline void place(TimedTable table, size_t rank, Due due) noexcept:
    due_at(table, rank)[0] = due
    timed_at(table, due.position).rank = rank + 1
