from libc.stdint cimport uint64_t

from rdbkit.rdb.grammar._visitor cimport Head
from rdbkit.rdb.read._packed cimport Packed


cdef class Record:
    cdef public uint64_t db
    cdef public bytes key
    cdef public object expires_at_ms
    cdef public object idle_seconds
    cdef public object frequency
    cdef public bint no_evict
    cdef public tuple metadata
    cdef public object _content
    cdef public object _origin
    cdef public object _stored  # Once the value is decoded or replaced, this is what the file held.
    cdef public uint64_t _size


cdef Packed packed_of(Head head, bint checked)
cdef Record record_of(Head head, bint checked)
