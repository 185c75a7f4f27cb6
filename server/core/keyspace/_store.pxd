from libc.stdint cimport int64_t, uint32_t, uint64_t

from server.core.algorithms._blocks cimport Text
from server.core.algorithms._table cimport TimedSlot, TimedTable


cdef class Shared:
    cdef public int64_t now_ms
    cdef public bint expires
    cdef public bint touches
    cdef public bint counts_uses
    cdef public int lfu_log_factor
    cdef public int lfu_decay_minutes
    cdef public uint64_t changes
    cdef public uint64_t hits
    cdef public uint64_t misses
    cdef public int64_t weight
    cdef public list trace


cdef class Store:
    cdef readonly Shared shared
    cdef readonly object number
    cdef readonly TimedTable keys
    cdef readonly TimedTable expiring_hashes  # Each hash is listed by its earliest field expiry.
    cdef readonly dict watchers
    cdef readonly dict waiters
    cdef readonly int64_t weight

    cdef object look_up(self, bytes key, object kind)
    cdef int assign(self, bytes key, object value, const int64_t* deadline) except -1
    cdef int update(self, bytes key, Py_ssize_t position, object value) except -1
    cdef int remove_at(self, bytes key, size_t position) except -1
    cdef Py_ssize_t position_of(self, bytes key) except -1
    cdef Py_ssize_t live(self, bytes key) except -2
    cdef object unpacked(self, size_t position)
    cdef object use(self, size_t position, object kind)
    cdef void touch(self, TimedSlot* slot) noexcept
    cdef int64_t idle_ms(self, TimedSlot* slot) noexcept
    cdef int frequency(self, TimedSlot* slot) noexcept
    cdef Py_ssize_t place(self, bytes key, Py_ssize_t position, object value) except -1
    cdef void reweigh(self, TimedSlot* slot, uint32_t weight) noexcept
    cdef int index_fields(self, Text key, object soonest) except -1
    cdef int note(self, bytes key, object touch) except -1
    cdef int announce(self, bytes key, object touch) except -1
