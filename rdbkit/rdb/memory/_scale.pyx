"""Weighs one key at a time."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from rdbkit.rdb.grammar._values cimport ValueWalker
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, Head
from rdbkit.rdb.memory._weigher cimport Cost, Weigher
from rdbkit.rdb.read._packed cimport Packed


@cython.final
cdef class Scale(Weigher):
    """Keeps the memory of the latest key, both as it is allocated and as MEMORY USAGE reports it."""

    cdef readonly uint64_t memory, reported

    def __init__(self, design, is_loaded):
        Weigher.__init__(self, design, is_loaded)

    def weigh_packed(self, bytes key not None, Packed packed not None, bint expires):
        cdef ValueWalker walker = packed.walker()
        cdef Head head = walker.head
        head.key.data, head.key.size, head.body = key, len(key), packed.body
        head.deadline = 1 if expires else NO_DEADLINE
        walker.walk(self)
        self.end_key(head)

    cdef int end_key(self, Head head) except -1 with gil:
        cdef Cost cost = self.weigh(head)
        self.memory, self.reported = <int64_t>cost.allocated, <int64_t>cost.reported
