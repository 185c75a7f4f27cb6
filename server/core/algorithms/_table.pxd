from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from server.core.algorithms._column cimport Column, item_at


cdef struct Slot:
    PyObject* key
    PyObject* value
    uint32_t hash
    uint32_t next  # This links a bucket's slots. Links and buckets hold a position plus one.


cdef struct TimedSlot:
    Slot slot
    int64_t deadline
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

    cdef uint32_t* bucket(self, uint32_t hash) noexcept
    cdef Py_ssize_t find(self, bytes key) except -2
    cdef Py_ssize_t append(self, bytes key, object value) except -1
    cdef object remove_at(self, size_t position)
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


cdef inline object replace_value(Slot* slot, object value):
    old = <object>slot.value
    Py_DECREF(old)
    Py_INCREF(value)
    slot.value = <PyObject*>value
    return old
