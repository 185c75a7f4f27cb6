"""Finds keys for commands, expires them on access, and tracks their usage and memory."""

from libc.stdint cimport UINT32_MAX, uint32_t
from posix.stdlib cimport drand48

from rdbkit.rdb.read._packed cimport Packed
from server.core.algorithms._blocks cimport GRAIN, bytes_of, text_of, weight_of_block
from server.core.algorithms._cell cimport has_object, key_in, size_of_cell, value_in
from server.core.algorithms._table cimport TimedSlot, TimedTable, cell_at, deadline_of, timed_at
from server.core.types._mapping cimport Weighed

from server.core.algorithms._table import SlottedTable

cdef enum:
    SLOT_BYTES = 48  # This includes a bucket, and most of a place in the heap of deadlines.
    BYTES_HEADER = 33
    BYTEARRAY_HEADER = 80
    PACKED_HEADER = 97
    FIRST_FREQUENCY = 5  # A new key should not be the first to be evicted.


cdef class Shared:
    """Holds the time, settings and counters that all databases share."""

    def __init__(self):
        self.expires = self.touches = True
        self.lfu_log_factor, self.lfu_decay_minutes = 10, 1


cdef inline size_t grains(size_t size) noexcept:
    return (size + GRAIN - 1) // GRAIN


cdef class Store:
    """A subclass supplies `expire`, `unpack`, `converted` and `notify`.

    A slot's `usage` is the time of its last use, with a logarithmic count of uses in the lowest byte.
    Its `weight` counts grains.
    """

    def __init__(self, Shared shared not None, number):
        self.shared, self.number = shared, number
        self.keys, self.expiring_hashes = TimedTable(), TimedTable()
        self.watchers, self.waiters = {}, {}

    def read(self, bytes key not None, kind=None):
        """Returns the value or None, for a read command. A type other than `kind` raises WRONGTYPE."""
        return self.look_up(key, kind)

    def fetch(self, bytes key not None, kind=None):
        """Works like `read`, for a write command. It counts neither a hit nor a miss."""
        cdef Py_ssize_t position = self.live(key)
        return None if position < 0 else self.use(position, kind)

    def peek(self, bytes key not None):
        """Returns the value without counting a use of the key."""
        cdef Py_ssize_t position = self.live(key)
        return None if position < 0 else self.unpacked(position)

    def probe(self, bytes key not None):
        """Works like `peek`, but does not unpack a value that is still in its RDB encoding."""
        cdef Py_ssize_t position = self.live(key)
        return None if position < 0 else value_in(cell_at(self.keys, position))

    def put(self, bytes key not None, value, deadline=None):
        """Replaces the key's value and its TTL."""
        cdef int64_t at_ms = deadline or 0
        self.assign(key, value, NULL if deadline is None else &at_ms)

    def changed(self, bytes key not None, value, size_t count=1, bint quietly=False):
        """Stores a value that a command has changed or created.

        The TTL stays, and an emptied collection is removed. With `quietly`, a WATCH on the key does not fail.
        `count` is how many changes Redis would count, such as the number of elements. It is at least 1.
        """
        self.shared.changes += count - 1
        if type(value) is not bytes and type(value) is not bytearray and value.is_gone():
            self.remove(key)
            return
        self.place(key, self.keys.find(text_of(key)), value)
        if quietly:
            self.shared.changes += 1
            self.note(key, "changed")
        else:
            self.announce(key, "changed")

    def remove(self, bytes key not None):
        """Returns the removed value, even if it had expired, or None."""
        cdef Py_ssize_t position = self.keys.find(text_of(key))
        if position < 0:
            return None
        value = value_in(cell_at(self.keys, position))
        self.remove_at(key, position)
        return value

    def deadline(self, bytes key not None):
        cdef Py_ssize_t position = self.keys.find(text_of(key))
        if position < 0 or not timed_at(self.keys, position).rank:
            return None
        return deadline_of(self.keys, timed_at(self.keys, position))

    def set_deadline(self, bytes key not None, deadline):
        if deadline is None:
            self.keys.clear_deadline(self.position_of(key))
        else:
            self.keys.set_deadline(self.position_of(key), deadline)
        self.announce(key, "timed")

    def usage(self, bytes key not None):
        """Returns the key's idle time in milliseconds, and its LFU counter."""
        cdef TimedSlot* slot = timed_at(self.keys, self.position_of(key))
        return self.idle_ms(slot), self.frequency(slot)

    def set_usage(self, bytes key not None, idle_ms, frequency):
        cdef uint64_t used_at = max(self.shared.now_ms - (idle_ms or 0), 0)
        cdef unsigned char count = FIRST_FREQUENCY if frequency is None else frequency
        timed_at(self.keys, self.position_of(key)).usage = used_at << 8 | count

    def weight_of(self, bytes key not None):
        return <uint64_t>timed_at(self.keys, self.position_of(key)).weight * GRAIN

    def by_slot(self):
        """Returns `keys`, which from the first call on also lists the keys of each hash slot."""
        if type(self.keys) is not SlottedTable:
            self.keys = SlottedTable.taking_over(self.keys)
        return self.keys

    def exchange(self, Store other not None):
        """Swaps the contents. Clients stay with their database."""
        self.keys, other.keys = other.keys, self.keys
        self.expiring_hashes, other.expiring_hashes = other.expiring_hashes, self.expiring_hashes
        self.weight, other.weight = other.weight, self.weight

    def detach(self):
        """Empties the database. Returns the old tables, so that the caller can free them later."""
        tables = [self.keys, self.expiring_hashes]
        self.keys, self.expiring_hashes = type(self.keys)(), TimedTable()
        self.shared.weight -= self.weight
        self.weight = 0
        return tables

    cdef object look_up(self, bytes key, object kind):
        cdef Py_ssize_t position = self.live(key)
        if position < 0:
            self.shared.misses += 1
            self.note(key, "missed")
            return None
        self.shared.hits += 1
        return self.use(position, kind)

    cdef int assign(self, bytes key, object value, const int64_t* deadline) except -1:
        cdef Py_ssize_t position = self.place(key, self.live(key), value)
        if deadline == NULL:
            self.keys.clear_deadline(position)
        else:
            self.keys.set_deadline(position, deadline[0])
        return self.announce(key, "changed")

    cdef int update(self, bytes key, Py_ssize_t position, object value) except -1:
        """`position` is -1 for a new key. Removing any key makes an earlier position invalid."""
        self.place(key, position, value)
        return self.announce(key, "changed")

    cdef int remove_at(self, bytes key, size_t position) except -1:
        self.reweigh(timed_at(self.keys, position), 0)
        self.keys.remove_at(position)
        self.index_fields(text_of(key), None)
        return self.announce(key, "removed")

    cdef Py_ssize_t position_of(self, bytes key) except -1:
        cdef Py_ssize_t position = self.keys.find(text_of(key))
        if position < 0:
            raise KeyError(key)
        return position

    cdef Py_ssize_t live(self, bytes key) except -2:
        cdef Py_ssize_t position = self.keys.find(text_of(key))
        cdef TimedSlot* slot
        if position >= 0:
            slot = timed_at(self.keys, position)
            if slot.rank and self.shared.expires and deadline_of(self.keys, slot) < self.shared.now_ms:
                self.expire(key)
                return -1
        return position

    cdef object unpacked(self, size_t position):
        cdef TimedSlot* slot = timed_at(self.keys, position)
        cdef uint64_t usage = slot.usage
        value = value_in(slot.slot.cell)
        if type(value) is Packed:
            value = self.unpack(value)
            self.place(bytes_of(key_in(slot.slot.cell)), position, value)
            slot.usage = usage
        return value

    cdef object use(self, size_t position, object kind):
        value = self.unpacked(position)
        self.touch(timed_at(self.keys, position))
        return value if kind is None or type(value) is kind else self.converted(value, kind)

    cdef void touch(self, TimedSlot* slot) noexcept:
        cdef int count = slot.usage & 0xFF
        if not self.shared.touches:
            return
        if self.shared.counts_uses:
            count = self.frequency(slot)
            odds = max(count - FIRST_FREQUENCY, 0) * <double>self.shared.lfu_log_factor + 1
            count += count < 255 and drand48() * odds < 1
        slot.usage = <uint64_t>self.shared.now_ms << 8 | count

    cdef int64_t idle_ms(self, TimedSlot* slot) noexcept:
        return max(self.shared.now_ms - <int64_t>(slot.usage >> 8), 0)

    cdef int frequency(self, TimedSlot* slot) noexcept:
        cdef int64_t count = slot.usage & 0xFF, minutes = self.shared.lfu_decay_minutes
        if minutes:
            count -= max(self.shared.now_ms // 60000 - <int64_t>(slot.usage >> 8) // 60000, 0) // minutes
        return max(count, 0)

    cdef Py_ssize_t place(self, bytes key, Py_ssize_t position, object value) except -1:
        cdef bint is_new = position < 0
        cdef size_t size
        soonest = None
        if type(value) is bytes:
            size = BYTES_HEADER + len(<bytes>value)
        elif type(value) is bytearray:
            size = BYTEARRAY_HEADER + len(<bytearray>value)
        elif type(value) is Packed:
            size = PACKED_HEADER + len((<Packed>value).body)
        elif isinstance(value, Weighed):
            size, soonest = (<Weighed>value).weigh(), (<Weighed>value).soonest()
        else:
            size = value.weight
        position = self.keys.put(position, text_of(key), value)
        cdef TimedSlot* slot = timed_at(self.keys, position)
        if is_new:
            self.note(key, "added")
            slot.usage = <uint64_t>self.shared.now_ms << 8 | FIRST_FREQUENCY
        elif <int64_t>(slot.usage >> 8) != self.shared.now_ms:  # Otherwise `fetch` has just counted this use.
            self.touch(slot)
        size = size if has_object(slot.slot.cell) else 0
        size = grains(SLOT_BYTES + weight_of_block(size_of_cell(slot.slot.cell)) + size)
        self.reweigh(slot, min(size, <size_t>UINT32_MAX))
        self.index_fields(text_of(key), soonest)
        return position

    cdef void reweigh(self, TimedSlot* slot, uint32_t weight) noexcept:
        cdef int64_t gain = (<int64_t>weight - slot.weight) * GRAIN
        slot.weight = weight
        self.weight += gain
        self.shared.weight += gain

    cdef int index_fields(self, Text key, object soonest) except -1:
        cdef TimedTable index = self.expiring_hashes
        cdef Py_ssize_t position = index.find(key) if index.count else -1
        if soonest is not None:
            index.set_deadline(index.put(position, key, None), soonest)
        elif position >= 0:
            index.remove_at(position)
        return 0

    def raise_event(self, bytes key not None, str letter not None, str name not None):
        """Adds an event that the command's name does not imply, after the key's events so far."""
        self.note(key, (letter, name))

    cdef int note(self, bytes key, object touch) except -1:
        if self.shared.trace is not None:
            self.shared.trace.append((touch, self, key))

    cdef int announce(self, bytes key, object touch) except -1:
        self.shared.changes += 1
        self.note(key, touch)
        if (self.watchers and key in self.watchers) or (self.waiters and key in self.waiters):
            self.notify(key)
        return 0
