"""Holds the items of hashes, sets and sorted sets, without an object for any of them.

For as long as Redis would keep a listpack or an intset, the items are packed in one block, in Redis's order.
Each is the size of its name, the size of its value, and then both. After that they are in a Table.
A place is an offset in the block, or a position in the table.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t, uint64_t

from rdbkit.kernels._text cimport parse_canonical_integer
from server.core.algorithms._blocks cimport (
    bytes_of, is_same, sorts_before, splice, text_of, weight_of_block, write_text
)
from server.core.algorithms._cell cimport Cell, key_in, text_in
from server.core.algorithms._column cimport Column, item_at
from server.core.algorithms._table cimport Due, Slot, TimedSlot, cell_at

cdef enum:  # These are the limits of a Redis with default settings.
    COMPACT_ITEM_BYTES = 64
    COMPACT_FIELDS = 512
    COMPACT_INTEGERS = 512
    COMPACT_MEMBERS = 128

cdef enum:
    SIZES_BYTES = 2
    RANKED_BYTES = 17  # This is an entry of an Order, with its share of a run.


cdef inline Text no_value() noexcept:
    return Text(<const uint8_t*>b"", 0)


@cython.no_gc
cdef class Weighed:
    """Knows its memory in bytes at all times."""

    @property
    def weight(self):
        return self.weigh()

    cdef size_t weigh(self) noexcept:
        return OBJECT_BYTES

    cdef object soonest(self):
        """Returns the earliest time at which a part of the value expires, or None."""
        return None


cdef inline Pair packed_pair(const uint8_t* item) noexcept:
    cdef Pair pair
    pair.name, pair.value = Text(item + SIZES_BYTES, item[0]), Text(item + SIZES_BYTES + item[0], item[1])
    return pair


cdef inline size_t packed_bytes(const uint8_t* item) noexcept:
    return SIZES_BYTES + item[0] + item[1]


@cython.no_gc
cdef class Mapping(Weighed):
    def __dealloc__(self):
        PyMem_Free(self.packed)

    def __len__(self):
        return self.count()

    def __contains__(self, bytes name not None):
        return self.find(text_of(name)) >= 0

    def __getitem__(self, bytes name not None):
        cdef Py_ssize_t place = self.find(text_of(name))
        if place < 0:
            raise KeyError(name)
        return self.shown(self.pair_at(place).value)

    def __iter__(self):
        return iter(self.keys())

    @property
    def is_compact(self):
        return self.table is None

    def is_gone(self):
        return not self.count()

    def get(self, bytes name not None, default=None):
        cdef Py_ssize_t place = self.find(text_of(name))
        return default if place < 0 else self.shown(self.pair_at(place).value)

    def keys(self):
        cdef size_t place = 0
        cdef Pair pair
        cdef list found = []
        while self.next_pair(&place, &pair):
            found.append(bytes_of(pair.name))
        return found

    def values(self):
        cdef size_t place = 0
        cdef Pair pair
        cdef list found = []
        while self.next_pair(&place, &pair):
            found.append(self.shown(pair.value))
        return found

    def items(self):
        return zip(self.keys(), self.values())

    def key_at(self, size_t position):
        cdef size_t place = 0
        if self.table is not None:
            return self.table.key_at(position)
        if position >= self.packed_count:
            raise IndexError(position)
        for _ in range(position):
            place += packed_bytes(self.packed + place)
        return bytes_of(self.pair_at(place).name)

    def scan(self, uint64_t cursor, uint64_t count):
        """Returns the next cursor and some names. Packed items come all at once."""
        return (0, self.keys()) if self.table is None else self.table.scan(cursor, count)

    def remove(self, bytes name not None):
        """Returns whether the name was there."""
        cdef Py_ssize_t place = self.find(text_of(name))
        if place >= 0:
            self.remove_at(place)
        return place >= 0

    cdef size_t weigh(self) noexcept:
        if self.table is None:
            return OBJECT_BYTES + weight_of_block(self.packed_size)
        return OBJECT_BYTES + self.table.weigh()

    cdef size_t count(self) noexcept:
        return self.packed_count if self.table is None else self.table.count

    cdef Py_ssize_t find(self, Text name) noexcept:
        """Returns the name's place, or -1."""
        cdef size_t place = 0
        if self.table is not None:
            return self.table.find(name)
        while place < self.packed_size:
            if is_same(packed_pair(self.packed + place).name, name):
                return place
            place += packed_bytes(self.packed + place)
        return -1

    cdef Pair pair_at(self, size_t place) noexcept:
        if self.table is None:
            return packed_pair(self.packed + place)
        cdef Cell* cell = (<Slot*>item_at(&self.table.slots, place)).cell
        cdef Pair pair
        pair.name, pair.value = key_in(cell), text_in(cell)
        return pair

    cdef bint next_pair(self, size_t* place, Pair* pair) noexcept:
        """A walk starts at place 0."""
        if place[0] >= (self.packed_size if self.table is None else self.table.count):
            return False
        pair[0] = Mapping.pair_at(self, place[0])
        place[0] += packed_bytes(self.packed + place[0]) if self.table is None else 1
        return True

    cdef object shown(self, Text value):
        return bytes_of(value)

    cdef int pack(self, size_t place, Text name, Text value) except -1:
        """Inserts an item into the block. Neither part may be longer than COMPACT_ITEM_BYTES."""
        cdef size_t size = SIZES_BYTES + name.size + value.size
        cdef uint8_t* item = splice(&self.packed, self.packed_size, place, 0, size)
        item[0], item[1] = name.size, value.size
        write_text(write_text(item + SIZES_BYTES, name), value)
        self.packed_size += size
        self.packed_count += 1
        return 0

    cdef int remove_at(self, size_t place) except -1:
        if self.table is not None:
            self.table.remove_at(place)
            return 0
        cdef size_t size = packed_bytes(self.packed + place)
        splice(&self.packed, self.packed_size, place, size, 0)
        self.packed_size -= size
        self.packed_count -= 1
        return 0

    cdef int spread(self) except -1:
        """Moves the packed items into a table, for good."""
        switch_to(self, table_of(self))
        return 0


cdef Table table_of(Mapping mapping):
    cdef Table table = Table()
    cdef size_t place = 0
    cdef Pair pair
    while mapping.next_pair(&place, &pair):
        table.put_text(-1, pair.name, pair.value)
    return table


cdef void switch_to(Mapping mapping, Table table) noexcept:
    PyMem_Free(mapping.packed)
    mapping.table, mapping.packed, mapping.packed_size, mapping.packed_count = table, NULL, 0, 0


@cython.no_gc
cdef class FieldMap(Mapping):
    """Packed fields are in the order of their insertion. A field can have an expiry time."""

    @property
    def soonest_deadline(self):
        return self.soonest()

    @property
    def has_had_deadlines(self):
        return self.deadlines is not None

    def set(self, bytes name not None, bytes value not None):
        """Returns whether the field is new. The field's TTL stays."""
        return self.put(text_of(name), text_of(value))

    def deadline(self, bytes name not None):
        return self.deadline_of(text_of(name))

    def set_deadline(self, bytes name not None, deadline):
        cdef Text text = text_of(name)
        if deadline is None:
            self.forget_deadline(text)
            return
        cdef int64_t at_ms = deadline
        if self.deadlines is None:
            self.deadlines = TimedTable()
        cdef Py_ssize_t position = self.deadlines.put_text(self.deadlines.find(text), text, no_value())
        try:
            self.deadlines.set_deadline(position, at_ms)
        except MemoryError:  # Every name in that table must have a time.
            self.deadlines.remove_at(position)
            raise

    def all_deadlines(self):
        return {} if self.deadlines is None else {name: self.deadline(name) for name in self.deadlines}

    def soonest_field(self):
        """Returns the field that expires first and its expiry time, or None."""
        return None if self.deadlines is None else self.deadlines.soonest()

    cdef size_t weigh(self) noexcept:
        return Mapping.weigh(self) + (0 if self.deadlines is None else self.deadlines.weigh())

    cdef bint put(self, Text name, Text value) except -1:
        cdef Py_ssize_t place = self.find(name)
        cdef size_t start, old_size
        cdef bint is_long = max(name.size, value.size) > COMPACT_ITEM_BYTES
        if self.table is None and (is_long or self.packed_count + (place < 0) > COMPACT_FIELDS):
            self.spread()
            place = self.find(name)
        if self.table is not None:
            self.table.put_text(place, name, value)
        elif place < 0:
            self.pack(self.packed_size, name, value)
        else:
            start, old_size = place + SIZES_BYTES + name.size, self.packed[place + 1]
            write_text(splice(&self.packed, self.packed_size, start, old_size, value.size), value)
            self.packed[place + 1] = value.size
            self.packed_size += value.size - old_size
        return place < 0

    cdef int remove_at(self, size_t place) except -1:
        self.forget_deadline(self.pair_at(place).name)
        return Mapping.remove_at(self, place)

    cdef int forget_deadline(self, Text name) except -1:
        cdef Py_ssize_t position = -1 if self.deadlines is None else self.deadlines.find(name)
        if position >= 0:
            self.deadlines.remove_at(position)
        return 0

    cdef object deadline_of(self, Text name):
        cdef Py_ssize_t position = -1 if self.deadlines is None else self.deadlines.find(name)
        if position < 0:
            return None
        return due_in(&self.deadlines.heap, (<TimedSlot*>item_at(&self.deadlines.slots, position)).rank - 1)

    cdef object soonest(self):
        return None if self.deadlines is None or not self.deadlines.timed else due_in(&self.deadlines.heap, 0)


cdef inline int64_t due_in(const Column* heap, size_t rank) noexcept:
    """Passing the table itself would write its reference count, and a forked child would copy that page."""
    return (<Due*>item_at(heap, rank)).deadline


cdef inline bint is_lower(Text a, Text b) noexcept:
    """Compares two integers in their canonical form."""
    cdef bint is_negative = a.data[0] == b"-"
    if is_negative != (b.data[0] == b"-"):
        return is_negative
    if a.size != b.size:
        return (a.size < b.size) != is_negative
    return sorts_before(b, a) if is_negative else sorts_before(a, b)


@cython.no_gc
cdef class MemberSet(Mapping):
    """Each member's value is True. Clients have come to rely on a small set of integers being sorted."""

    @property
    def is_intset(self):
        return self.table is None and not self.has_text

    def add(self, bytes member not None):
        """Returns whether the member is new."""
        return self.put(text_of(member))

    cdef object shown(self, Text value):
        return True

    cdef bint put(self, Text member) except -1:
        cdef int64_t number
        cdef size_t place = 0
        if self.find(member) >= 0:
            return False
        self.has_text = self.has_text or not parse_canonical_integer(member.data, member.size, &number)
        cdef size_t most = COMPACT_MEMBERS if self.has_text else COMPACT_INTEGERS
        if self.table is None and (self.packed_count >= most or member.size > COMPACT_ITEM_BYTES):
            self.spread()
        if self.table is not None:
            self.table.put_text(-1, member, no_value())
        elif self.has_text:
            self.pack(self.packed_size, member, no_value())
        else:
            while place < self.packed_size and is_lower(packed_pair(self.packed + place).name, member):
                place += packed_bytes(self.packed + place)
            self.pack(place, member, no_value())
        return True


@cython.no_gc
cdef class ScoreMap(Mapping):
    """Ranks count from 0, in ascending order. A compact set stores -0 as 0, as a listpack does."""

    def set(self, bytes member not None, double score):
        """Returns whether the member is new."""
        cdef Py_ssize_t place = self.find(text_of(member))
        self.put(place, text_of(member), score)
        return place < 0

    def expect(self, size_t count, size_t longest=0):
        """Leaves the compact encoding if `count` members, or one of that length, would not fit in it."""
        if self.table is None and (count > COMPACT_MEMBERS or longest > COMPACT_ITEM_BYTES):
            self.spread()

    def count_lower(self, double score, bytes member not None):
        """Counts the entries before this one, which need not be present."""
        cdef size_t place
        if self.table is None:
            return self.packed_before(score, text_of(member), &place)
        return self.order.rank(score, text_of(member))

    def between(self, size_t start, size_t stop):
        """Returns the (score, member) pairs with these ranks."""
        cdef size_t place = 0, rank = 0
        cdef Pair pair
        cdef list found = []
        if self.table is not None:
            return self.order.between(start, stop)
        while rank < stop and self.next_pair(&place, &pair):
            if rank >= start:
                found.append((score_in(pair.value), bytes_of(pair.name)))
            rank += 1
        return found

    cdef object shown(self, Text value):
        return score_in(value)

    cdef size_t weigh(self) noexcept:
        return Mapping.weigh(self) + (0 if self.table is None else RANKED_BYTES * self.table.count)

    cdef int put(self, Py_ssize_t place, Text member, double score) except -1:
        """`place` is what `find` returned for the member. Adding can fail, so it comes before removing."""
        cdef Text value = Text(<uint8_t*>&score, sizeof(score))
        cdef size_t gap
        if place < 0 and self.table is None:
            if self.packed_count >= COMPACT_MEMBERS or member.size > COMPACT_ITEM_BYTES:
                self.spread()
        if self.table is None:
            if score == 0:
                score = 0
            self.packed_before(score, member, &gap)
            self.pack(gap, member, value)
            if place >= 0:
                Mapping.remove_at(self, place + packed_bytes(self.packed + gap) * (gap <= <size_t>place))
        elif place < 0:
            place = self.table.put_text(place, member, value)
            try:
                self.order.add(score, cell_at(self.table, place))
            except MemoryError:
                self.table.remove_at(place)
                raise
        elif score != score_in(self.pair_at(place).value):
            self.order.add(score, cell_at(self.table, place))
            self.order.remove(score_in(self.pair_at(place).value), cell_at(self.table, place))
            self.table.put_text(place, member, value)
        return 0

    cdef size_t packed_before(self, double score, Text member, size_t* place) noexcept:
        """Counts the packed entries before this one, and sets `place` to their end."""
        cdef size_t rank = 0, at = 0
        cdef Pair pair
        while at < self.packed_size:
            pair = packed_pair(self.packed + at)
            if score_in(pair.value) > score or (
                score_in(pair.value) == score and not sorts_before(pair.name, member)
            ):
                break
            at += packed_bytes(self.packed + at)
            rank += 1
        place[0] = at
        return rank

    cdef int remove_at(self, size_t place) except -1:
        if self.table is not None:
            self.order.remove(score_in(self.pair_at(place).value), cell_at(self.table, place))
        return Mapping.remove_at(self, place)

    cdef int spread(self) except -1:
        cdef size_t position
        cdef Table table = table_of(self)
        cdef Order order = Order()
        for position in range(table.count):
            order.add(score_in(text_in(cell_at(table, position))), cell_at(table, position))
        self.order = order
        switch_to(self, table)
        return 0
