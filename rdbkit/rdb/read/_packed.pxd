from libc.stdint cimport uint64_t

from rdbkit.kernels._span cimport Item
from rdbkit.rdb.grammar._values cimport ValueWalker
from rdbkit.rdb.grammar._visitor cimport Encoding, Head, Visitor


cdef class Packed:
    cdef readonly Encoding encoding
    cdef readonly object body
    cdef readonly int traits
    cdef readonly uint64_t elements
    cdef readonly bint checked

    cdef ValueWalker walker(self)


cdef class Decoder(Visitor):
    cdef Head head
    cdef size_t weight
    cdef list elements
    cdef dict mapping
    cdef dict deadlines
    cdef list entry_fields
    cdef object stream
    cdef object current  # This is the group, or the producer's list, that is being filled.
    cdef object owned_ids

    cdef object take(self)
    cdef bytes keep(self, Item* item)
