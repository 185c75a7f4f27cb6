"""A mapping from bytes, with what a dict lacks: a random item in O(1), a scan cursor, and no pauses.

Items lie side by side, and the last one fills the gap that a removal leaves. An item therefore only ever
moves to a lower position, and a scan that goes from the last position down to 0 misses none.
Buckets are added one at a time (linear hashing), so the table is never rebuilt.
Keys and short strings are copied into cells, and become objects only when Python asks for them.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport UINT32_MAX, uint8_t
from libc.string cimport memcpy, memset

from rdbkit.kernels._fingerprints cimport prefetch
from rdbkit.protocol._slots cimport SLOT_COUNT, slot_at as hash_slot_of
from server.core.algorithms._blocks cimport (
    bytes_of, capacity_for, is_same, resized, splice, text_of, weight_of_block, write_text
)
from server.core.algorithms._cell cimport key_in, object_in, size_of_cell, value_in
from server.core.algorithms._column cimport release, reserve, trim

cdef enum:
    LONGEST_COPIED = 1024  # A longer string stays an object, so that reading it copies nothing.
    EMPTY_WEIGHT = 256
    SPLITS_AHEAD = 8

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
            free_cell(cell_at(self, position))
        release(&self.slots)
        release(&self.buckets)

    def __len__(self):
        return self.count

    def __contains__(self, bytes key not None):
        return self.find(text_of(key)) >= 0

    def __getitem__(self, bytes key not None):
        cdef Py_ssize_t position = self.find(text_of(key))
        if position < 0:
            raise KeyError(key)
        return value_in(cell_at(self, position))

    def __setitem__(self, bytes key not None, value):
        self.put(self.find(text_of(key)), text_of(key), value)

    def __delitem__(self, key):
        self.pop(key)

    def __iter__(self):
        return iter(self.keys())

    def get(self, bytes key not None, default=None):
        cdef Py_ssize_t position = self.find(text_of(key))
        return default if position < 0 else value_in(cell_at(self, position))

    def pop(self, bytes key not None, default=MISSING):
        cdef Py_ssize_t position = self.find(text_of(key))
        if position >= 0:
            value = value_in(cell_at(self, position))
            self.remove_at(position)
            return value
        if default is MISSING:
            raise KeyError(key)
        return default

    def keys(self):
        cdef size_t position
        return [bytes_of(key_in(cell_at(self, position))) for position in range(self.count)]

    def values(self):
        cdef size_t position
        return [value_in(cell_at(self, position)) for position in range(self.count)]

    def items(self):
        return zip(self.keys(), self.values())

    def key_at(self, size_t position):
        if position >= self.count:
            raise IndexError(position)
        return bytes_of(key_in(cell_at(self, position)))

    def scan(self, uint64_t cursor, uint64_t count):
        """Returns the next cursor and up to `count` keys. A scan starts and ends at cursor 0."""
        cdef size_t end = min(cursor or self.count, self.count), position
        cdef size_t start = end - min(count, end)
        return start, [bytes_of(key_in(cell_at(self, position))) for position in range(start, end)]

    def discard_some(self, size_t count):
        """Removes up to `count` items, so that a huge table can be emptied in short steps."""
        for _ in range(min(count, self.count)):
            self.remove_at(self.count - 1)

    cdef uint32_t* bucket(self, uint32_t hash) noexcept:
        cdef size_t index = hash & self.mask
        return <uint32_t*>item_at(&self.buckets, hash & (2 * self.mask + 1) if index < self.split else index)

    cdef Py_ssize_t find(self, Text key) noexcept:
        """Returns the key's position, or -1."""
        cdef uint32_t wanted = hash_of(key), link = self.bucket(wanted)[0]
        cdef Slot* slot
        while link:
            slot = slot_at(self, link - 1)
            if slot.hash == wanted and is_same(key_in(slot.cell), key):
                return link - 1
            link = slot.next
        return -1

    cdef Py_ssize_t put(self, Py_ssize_t position, Text key, object value) except -1:
        """`position` is what `find` returned for the key. Returns where the item is now."""
        cdef PyObject* pointer = <PyObject*>value
        if type(value) is bytes and len(<bytes>value) <= LONGEST_COPIED:
            return self.put_text(position, key, text_of(<bytes>value))
        if position < 0 or object_in(cell_at(self, position)) != pointer:
            position = self.put_text(position, key, Text(<uint8_t*>&pointer, sizeof(pointer)))
            cell_at(self, position).value_size = UINT32_MAX
            Py_INCREF(value)
        return position

    cdef Py_ssize_t put_text(self, Py_ssize_t position, Text key, Text value) except -1:
        """The cell stays at its address if the value keeps its size."""
        if max(key.size, value.size) >= UINT32_MAX:
            raise MemoryError("a name or a field's value must be shorter than 4 GiB")
        if position < 0:
            position = self.append(key, value.size)
        cdef Slot* slot = slot_at(self, position)
        cdef PyObject* old = object_in(slot.cell)
        cdef size_t size = size_of_cell(slot.cell), start = sizeof(Cell) + slot.cell.key_size
        write_text(splice(<uint8_t**>&slot.cell, size, start, size - start, value.size), value)
        slot.cell.value_size = value.size
        self.cells_weight += weight_of_block(start + value.size) - weight_of_block(size)
        Py_XDECREF(old)
        return position

    cdef Py_ssize_t append(self, Text key, size_t value_size) except -1:
        """The key must not be in the table yet. The caller writes the value."""
        cdef size_t size = sizeof(Cell) + key.size + value_size
        if self.count == UINT32_MAX - 1:
            raise MemoryError("a table holds at most 2**32 - 2 items")
        reserve(&self.slots, self.count + 1)
        if self.count > self.mask + self.split:
            self.add_bucket()
        cdef Slot* slot = slot_at(self, self.count)
        memset(slot, 0, self.slots.width)
        slot.cell, slot.hash = <Cell*>resized(NULL, capacity_for(size)), hash_of(key)
        slot.cell[0] = Cell(key.size, value_size)
        write_text(<uint8_t*>(slot.cell + 1), key)
        self.cells_weight += weight_of_block(size)
        self.count += 1
        cdef uint32_t* bucket = self.bucket(slot.hash)
        slot.next, bucket[0] = bucket[0], self.count
        return self.count - 1

    cdef void remove_at(self, size_t position) noexcept:
        cdef Slot* slot = slot_at(self, position)
        cdef Cell* cell = slot.cell
        self.link_to(position)[0] = slot.next
        self.count -= 1
        if position != self.count:
            self.link_to(self.count)[0] = position + 1
            memcpy(slot, slot_at(self, self.count), self.slots.width)
        trim(&self.slots, self.count)
        while self.mask + self.split > 4 * self.count + 64:
            self.drop_bucket()
        self.cells_weight -= weight_of_block(size_of_cell(cell))
        free_cell(cell)

    cdef size_t weigh(self) noexcept:
        """Returns the table's memory in bytes, without that of the objects in it."""
        cdef size_t slots = self.slots.capacity * self.slots.width
        return EMPTY_WEIGHT + slots + self.buckets.capacity * sizeof(uint32_t) + self.cells_weight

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
        if self.split + SPLITS_AHEAD <= self.mask:
            warm_chain(self, self.split + SPLITS_AHEAD, False)
            warm_chain(self, self.split + SPLITS_AHEAD // 2, True)
        return 0

    cdef void drop_bucket(self) noexcept:
        cdef uint32_t chain = (<uint32_t*>item_at(&self.buckets, self.mask + self.split))[0]
        if not self.split:
            self.mask //= 2
            self.split = self.mask + 1
        self.split -= 1
        relink(self, chain)
        trim(&self.buckets, self.mask + self.split + 1)


cdef inline void free_cell(Cell* cell) noexcept:
    Py_XDECREF(object_in(cell))
    PyMem_Free(cell)


cdef inline void warm_chain(Table table, size_t bucket, bint second) noexcept:
    """Prefetches the first or second slot of a bucket that will soon be split."""
    cdef uint32_t link = (<uint32_t*>item_at(&table.buckets, bucket))[0]
    if link and second:
        link = slot_at(table, link - 1).next
    if link:
        prefetch(slot_at(table, link - 1))


cdef void relink(Table table, uint32_t chain) noexcept:
    cdef Slot* slot
    cdef uint32_t* bucket
    while chain:
        slot = slot_at(table, chain - 1)
        bucket = table.bucket(slot.hash)
        chain, slot.next, bucket[0] = slot.next, bucket[0], chain


@cython.no_gc
cdef class TimedTable(Table):
    """Items with an expiry time are also kept in a heap, with the soonest first.

    Its methods call each other through the class, which the compiler can inline.
    """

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
        return self.key_at(due_at(self, rank).position), due_at(self, rank).deadline

    cdef size_t weigh(self) noexcept:
        return Table.weigh(self) + self.timed * sizeof(Due)

    cdef void remove_at(self, size_t position) noexcept:
        TimedTable.clear_deadline(self, position)
        Table.remove_at(self, position)
        if position < self.count and timed_at(self, position).rank:
            due_at(self, timed_at(self, position).rank - 1).position = position

    cdef int set_deadline(self, size_t position, int64_t deadline) except -1:
        cdef TimedSlot* slot = timed_at(self, position)
        if not slot.rank:
            reserve(&self.heap, self.timed + 1)
            self.timed += 1
            slot.rank = self.timed
        TimedTable.settle(self, slot.rank - 1, Due(deadline, position))
        return 0

    cdef void clear_deadline(self, size_t position) noexcept:
        cdef size_t rank = timed_at(self, position).rank
        if rank:
            timed_at(self, position).rank = 0
            self.timed -= 1
            if rank <= self.timed:
                TimedTable.settle(self, rank - 1, due_at(self, self.timed)[0])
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


cdef struct Neighbours:
    uint32_t before  # Each is a position plus one, or 0 at the end of the chain.
    uint32_t after


@cython.final
@cython.no_gc
cdef class SlottedTable(TimedTable):
    """The keys of each of a cluster's hash slots are also chained together, for 8 bytes a key."""

    cdef Column chains
    cdef uint32_t firsts[SLOT_COUNT]
    cdef uint32_t counts[SLOT_COUNT]

    def __cinit__(self):
        self.chains.width = sizeof(Neighbours)

    def __dealloc__(self):
        release(&self.chains)

    @staticmethod
    def taking_over(TimedTable other not None):
        """Returns a table with the items of `other`, which is left empty. Nothing is copied."""
        cdef SlottedTable table = SlottedTable()
        cdef size_t position
        for position in range(other.count):
            reserve(&table.chains, position + 1)
        table.slots, other.slots = other.slots, table.slots
        table.buckets, other.buckets = other.buckets, table.buckets
        table.heap, other.heap = other.heap, table.heap
        table.count, table.mask, table.split = other.count, other.mask, other.split
        table.timed, table.cells_weight = other.timed, other.cells_weight
        other.count = other.mask = other.split = other.timed = other.cells_weight = 0
        for position in range(table.count):
            table.chain(position)
        return table

    def count_in(self, size_t hash_slot):
        return self.counts[hash_slot] if hash_slot < SLOT_COUNT else 0

    def keys_in(self, size_t hash_slot, size_t most=UINT32_MAX):
        cdef uint32_t link = self.firsts[hash_slot] if hash_slot < SLOT_COUNT else 0
        cdef list keys = []
        while link and <size_t>len(keys) < most:
            keys.append(bytes_of(key_in(cell_at(self, link - 1))))
            link = self.neighbours(link - 1).after
        return keys

    cdef Py_ssize_t append(self, Text key, size_t value_size) except -1:
        reserve(&self.chains, self.count + 1)
        cdef Py_ssize_t position = Table.append(self, key, value_size)
        self.chain(position)
        return position

    cdef void remove_at(self, size_t position) noexcept:
        cdef Neighbours gone = self.neighbours(position)[0], moved
        self.counts[self.hash_slot_at(position)] -= 1
        self.relink(position, gone, gone.after, gone.before)
        TimedTable.remove_at(self, position)
        if position < self.count:
            moved = self.neighbours(self.count)[0]
            self.neighbours(position)[0] = moved
            self.relink(position, moved, position + 1, position + 1)
        trim(&self.chains, self.count)

    cdef Neighbours* neighbours(self, size_t position) noexcept:
        return <Neighbours*>item_at(&self.chains, position)

    cdef size_t hash_slot_at(self, size_t position) noexcept:
        cdef Text key = key_in(cell_at(self, position))
        return hash_slot_of(key.data, key.size)

    cdef void chain(self, size_t position) noexcept:
        cdef size_t hash_slot = self.hash_slot_at(position)
        cdef uint32_t first = self.firsts[hash_slot]
        self.neighbours(position)[0] = Neighbours(0, first)
        if first:
            self.neighbours(first - 1).before = position + 1
        self.firsts[hash_slot] = position + 1
        self.counts[hash_slot] += 1

    cdef void relink(self, size_t position, Neighbours around, uint32_t onward, uint32_t back) noexcept:
        """Changes the two links that lead to an item."""
        if around.before:
            self.neighbours(around.before - 1).after = onward
        else:
            self.firsts[self.hash_slot_at(position)] = onward
        if around.after:
            self.neighbours(around.after - 1).before = back
