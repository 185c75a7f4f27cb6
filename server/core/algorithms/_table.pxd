from libc.stdint cimport int64_t, uint32_t, uint64_t

from rdbkit.kernels._fingerprints cimport quick_hash
from server.core.algorithms._blocks cimport Text
from server.core.algorithms._cell cimport Cell
from server.core.algorithms._column cimport Column, item_at


cdef struct Slot:
    Cell* cell
    uint32_t hash
    uint32_t next  # This links a bucket's slots. Links and buckets hold a position plus one.


cdef struct TimedSlot:
    Slot slot
    uint32_t rank  # This is the place in the heap plus one, or 0 without a TTL.
    uint32_t weight  # `weight` and `usage` are for the table's owner.
    uint64_t usage


cdef struct Due:
    int64_t deadline
    uint32_t position


cdef class Table:
    cdef Column slots
    cdef Column buckets
    cdef size_t count
    cdef size_t mask
    cdef size_t split
    cdef size_t cells_weight

    cdef uint32_t* bucket(self, uint32_t hash) noexcept
    cdef Py_ssize_t find(self, Text key) noexcept
    cdef Py_ssize_t put(self, Py_ssize_t position, Text key, object value) except -1
    cdef Py_ssize_t put_text(self, Py_ssize_t position, Text key, Text value) except -1
    cdef Py_ssize_t append(self, Text key, size_t value_size) except -1
    cdef void remove_at(self, size_t position) noexcept
    cdef size_t weigh(self) noexcept
    cdef uint32_t* link_to(self, size_t position) noexcept
    cdef int add_bucket(self) except -1
    cdef void drop_bucket(self) noexcept


cdef class TimedTable(Table):
    cdef Column heap
    cdef readonly size_t timed

    cdef int set_deadline(self, size_t position, int64_t deadline) except -1
    cdef void clear_deadline(self, size_t position) noexcept
    cdef void settle(self, size_t rank, Due due) noexcept


cdef inline Slot* slot_at(Table table, size_t position) noexcept:
    return <Slot*>item_at(&table.slots, position)


cdef inline TimedSlot* timed_at(TimedTable table, size_t position) noexcept:
    return <TimedSlot*>item_at(&table.slots, position)


cdef inline Due* due_at(TimedTable table, size_t rank) noexcept:
    return <Due*>item_at(&table.heap, rank)


cdef inline Cell* cell_at(Table table, size_t position) noexcept:
    return slot_at(table, position).cell


cdef inline int64_t deadline_of(TimedTable table, const TimedSlot* slot) noexcept:
    """The slot must have a rank."""
    return due_at(table, slot.rank - 1).deadline


cdef inline uint32_t hash_of(Text key) noexcept:
    """The hash has a secret key, so that no client can choose names that collide."""
    return <uint32_t>quick_hash(key.data, key.size, 0)
