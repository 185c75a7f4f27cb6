cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from rdbkit.protocol._slots cimport SLOT_COUNT
from rdbkit.rdb.grammar._visitor cimport Visitor


cdef enum:
    UNKNOWN_TYPE = 14
    BUCKETS = 1 << 18
    BUCKET_ENTRIES = 8
    SALTS = 1024


cdef struct Entry:
    uint32_t mark  # This is 28 bits of the key's hash, and 4 for its type plus one. Zero means free.
    uint32_t deadline  # This is in seconds. Zero means none.


@cython.final
cdef class KeyTable(Visitor):
    cdef Entry* entries
    cdef uint64_t salts[SALTS]
    cdef uint64_t slot_salts[SLOT_COUNT]
    cdef uint64_t last_salt, limit, count
    cdef bint has_slot_salts, has_other_databases, counts_slots
    cdef uint32_t slot_keys[SLOT_COUNT]
    cdef readonly int level

    cdef uint64_t hash_of(self, uint64_t db, const uint8_t* key, size_t size) noexcept
    cdef Entry* add(self, uint64_t hash, int kind, const uint8_t* key, size_t size) noexcept
    cdef bint remove(self, Entry* entry, const uint8_t* key, size_t size) noexcept
    cdef void thin_out(self) noexcept


cdef inline bint is_sampled(KeyTable table, uint64_t hash) noexcept:
    return not hash >> 36 & ((1ULL << table.level) - 1)


cdef inline Entry* bucket_of(KeyTable table, uint64_t hash) noexcept:
    return table.entries + hash % BUCKETS * BUCKET_ENTRIES


cdef inline Entry* find(KeyTable table, uint64_t hash) noexcept:
    cdef Entry* bucket = bucket_of(table, hash)
    cdef Entry* found = NULL
    cdef uint32_t tag = hash >> 36
    cdef size_t at
    for at in range(<size_t>BUCKET_ENTRIES):
        found = bucket + at if (bucket[at].mark >> 4 == tag) & (bucket[at].mark != 0) else found
    return found


cdef inline int type_of(const Entry* entry) noexcept:
    return (entry.mark & 15) - 1


cdef inline void set_type(Entry* entry, int kind) noexcept:
    entry.mark = entry.mark & ~15U | (kind + 1)


cdef inline uint32_t in_seconds(int64_t deadline_ms) noexcept:
    return min(max(deadline_ms // 1000, 1), <int64_t>0xFFFFFFFFU)
