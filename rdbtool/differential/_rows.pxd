from libc.stdint cimport uint32_t, uint64_t

from rdbkit.kernels._fingerprints cimport Fingerprint


cdef packed struct Row:
    Fingerprint mark  # This stands for the key's database and name.
    uint32_t ordinal  # This is the key's place among the keys of its RDB, from 0 on.
    uint64_t digest  # This stands for the rest of the key's meaning.


cdef struct Extent:
    uint64_t start
    uint64_t end
