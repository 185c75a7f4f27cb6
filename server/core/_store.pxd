from libc.stdint cimport int64_t, uint64_t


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
