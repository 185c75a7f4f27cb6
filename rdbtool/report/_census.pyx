"""Adds up a dataset as it is walked, with no object per key."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from rdbkit._span cimport item_bytes
from rdbkit.rdb._visitor cimport NO_DEADLINE, Head, Visitor
from rdbtool._prefixes cimport PrefixTree

import heapq

cdef enum:
    KINDS = 8
    MAX_BUCKETS = 16


cdef struct Tally:
    uint64_t keys
    uint64_t bytes
    uint64_t elements
    uint64_t expires


@cython.final
cdef class Census(Visitor):
    """`bounds` are ascending moments: the first is now, and bucket i has the deadlines before bound i."""

    cdef readonly PrefixTree prefixes
    cdef readonly list biggest  # a heap
    cdef readonly dict tallies  # (db, kind) to keys, bytes, elements, keys that expire
    cdef readonly uint64_t expiring_fields
    cdef readonly uint64_t emptied_hashes  # still alive as keys, but every field has expired
    cdef size_t top
    cdef uint64_t size_to_beat
    cdef uint64_t db
    cdef Tally current[KINDS]
    cdef int64_t bounds[MAX_BUCKETS]
    cdef Tally buckets[MAX_BUCKETS + 1]
    cdef int bound_count

    def __init__(self, size_t top, bounds):
        if not 1 <= len(bounds) <= MAX_BUCKETS:
            raise ValueError("too many or too few bounds")
        self.prefixes, self.biggest, self.tallies, self.top = PrefixTree(), [], {}, top
        self.bound_count = len(bounds)
        for index, bound in enumerate(bounds):
            self.bounds[index] = bound

    def deadline_buckets(self):
        return [(self.buckets[i].keys, self.buckets[i].bytes) for i in range(self.bound_count + 1)]

    def finish(self):
        cdef Tally* tally
        for kind in range(KINDS):
            tally = &self.current[kind]
            if tally.keys:
                keys, size, elements, expires = self.tallies.get((self.db, kind), (0, 0, 0, 0))
                self.tallies[self.db, kind] = (
                    keys + tally.keys, size + tally.bytes, elements + tally.elements, expires + tally.expires
                )
        memset(self.current, 0, sizeof(self.current))

    cdef int end_key(self, Head head) except -1:
        cdef bint expires = head.deadline != NO_DEADLINE
        cdef int bucket = 0, index
        if head.db != self.db:
            self.finish()
            self.db = head.db
        cdef Tally* tally = &self.current[<int>head.encoding.kind]
        tally.keys += 1
        tally.bytes += head.size
        tally.elements += head.elements
        if expires:
            tally.expires += 1
            for index in range(self.bound_count):
                bucket += head.deadline >= self.bounds[index]
            self.buckets[bucket].keys += 1
            self.buckets[bucket].bytes += head.size
        if head.expiring_fields:
            self.expiring_fields += head.expiring_fields
            if head.expiring_fields == head.elements and head.last_field_deadline < self.bounds[0]:
                self.emptied_hashes += bucket > 0 or not expires
        if head.size > self.size_to_beat and self.top:
            self.rank(head)
        return self.prefixes.count_key(head.key.data, head.key.size, head.size, expires, 0)

    cdef int rank(self, Head head) except -1:
        deadline = None if head.deadline == NO_DEADLINE else head.deadline
        # The offset settles ties in favour of the earlier key, and is never equal.
        row = (head.size, -<int64_t>head.offset, head.db, item_bytes(&head.key), head.encoding)
        heapq.heappush(self.biggest, (*row, head.elements, deadline))
        if <size_t>len(self.biggest) > self.top:
            heapq.heappop(self.biggest)
        if <size_t>len(self.biggest) == self.top:
            self.size_to_beat = self.biggest[0][0]
