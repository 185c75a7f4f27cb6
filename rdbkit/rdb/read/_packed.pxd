from libc.stdint cimport uint64_t

from rdbkit.rdb.grammar._values cimport ValueWalker
from rdbkit.rdb.grammar._visitor cimport Encoding


cdef class Packed:
    cdef readonly Encoding encoding
    cdef readonly object body
    cdef readonly int traits
    cdef readonly uint64_t elements
    cdef readonly bint checked

    cdef ValueWalker walker(self)
