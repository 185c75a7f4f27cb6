"""Copies the keys of a full backup that a differential one has kept."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Sink, drain_if_full, put_byte
from rdbkit.rdb.grammar._pack cimport put_length
from rdbkit.rdb.grammar._visitor cimport Head, Visitor
from rdbkit.rdb.write._writer cimport put_record

cdef enum:
    SELECT_DB = 0xFE


@cython.final
cdef class Keeper(Visitor):
    """`kept` has a bit for each key, in the order of the file and from the lowest bit on."""

    cdef Sink out
    cdef const uint8_t[::1] kept
    cdef int64_t db
    cdef readonly uint64_t met, copied

    def __init__(self, Sink out not None, const uint8_t[::1] kept):
        self.out, self.kept, self.db, self.wants_body = out, kept, -1, True

    cdef int end_key(self, Head head) except -1 with gil:
        cdef uint64_t ordinal = self.met
        self.met += 1
        if ordinal // 8 >= <uint64_t>self.kept.shape[0] or not self.kept[ordinal // 8] >> ordinal % 8 & 1:
            return 0
        if <int64_t>head.db != self.db:
            self.db = head.db
            put_byte(self.out, SELECT_DB)
            put_length(self.out, head.db)
        put_record(self.out, head)
        self.copied += 1
        return drain_if_full(self.out)
