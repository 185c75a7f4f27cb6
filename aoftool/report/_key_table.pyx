"""Remembers the type and the deadline of each key that exists, by fingerprint, in 16 MiB.

Past `limit` keys it keeps only a sample: one key in 2 ** `level`, chosen by hash. A key whose bucket is
full is forgotten, which happens to fewer than one in a hundred.
"""

cimport cython
from libc.string cimport memset

from rdbkit.kernels._fingerprints cimport map_table, quick_hash, unmap_table
from rdbkit.protocol._slots cimport slot_at
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, Head

cdef enum:
    FEW_KEYS = 4096
    LAST_LEVEL = 20

cdef size_t TABLE_BYTES = BUCKETS * BUCKET_ENTRIES * sizeof(Entry)


@cython.final
cdef class KeyTable(Visitor):
    """A flush gives its databases or slots a new salt, so that their old entries match no key."""

    def __cinit__(self, uint64_t limit, int level=0, bint counts_slots=False):
        self.entries = <Entry*>map_table(TABLE_BYTES)
        self.limit, self.level, self.counts_slots = limit, min(max(level, 0), <int>LAST_LEVEL), counts_slots
        for db in range(<size_t>SALTS):
            self.salts[db] = db
        self.last_salt = SALTS

    def __dealloc__(self):
        unmap_table(self.entries, TABLE_BYTES)

    def flush(self, db=None):
        """None means all databases."""
        cdef bint is_all = db is None or not (db or self.has_other_databases)
        cdef size_t at
        for at in range(<size_t>SALTS) if is_all else [db % SALTS]:
            self.last_salt += 1
            self.salts[at] = self.last_salt
        if is_all:
            memset(self.slot_keys, 0, sizeof(self.slot_keys) if self.counts_slots else 0)
        if is_all and self.count > FEW_KEYS:
            memset(self.entries, 0, TABLE_BYTES)
            self.count = 0

    def swap(self, uint64_t first, uint64_t second):
        first, second = first % SALTS, second % SALTS
        self.salts[first], self.salts[second] = self.salts[second], self.salts[first]
        self.has_other_databases = True

    def drop_slots(self, slots):
        cdef size_t slot
        self.last_salt, self.has_slot_salts = self.last_salt + 1, True
        for slot in slots:
            self.slot_salts[slot % SLOT_COUNT], self.slot_keys[slot % SLOT_COUNT] = self.last_salt << 32, 0

    cdef int end_key(self, Head head) except -1 with gil:
        cdef uint64_t hash = self.hash_of(head.db, head.key.data, head.key.size)
        cdef Entry* entry
        if is_sampled(self, hash):
            kind = min(<int>head.encoding.kind, <int>UNKNOWN_TYPE)
            entry = self.add(hash, kind, head.key.data, head.key.size)
            if entry != NULL and head.deadline != NO_DEADLINE:
                entry.deadline = in_seconds(head.deadline)
        return 0

    cdef uint64_t hash_of(self, uint64_t db, const uint8_t* key, size_t size) noexcept:
        cdef uint64_t salt = self.salts[db % SALTS] + (db // SALTS << 40)
        self.has_other_databases |= db != 0
        if self.has_slot_salts:
            salt ^= self.slot_salts[slot_at(key, size)]
        return quick_hash(key, size, salt)

    cdef Entry* add(self, uint64_t hash, int kind, const uint8_t* key, size_t size) noexcept:
        """Returns NULL if the key is not kept."""
        cdef Entry* bucket = bucket_of(self, hash)
        cdef size_t at
        if self.count >= self.limit and self.level < LAST_LEVEL:
            self.thin_out()
        for at in range(<size_t>BUCKET_ENTRIES if is_sampled(self, hash) else 0):
            if not bucket[at].mark:
                bucket[at] = Entry(<uint32_t>(hash >> 36) << 4 | (kind + 1), 0)
                self.count += 1
                if self.counts_slots:
                    self.slot_keys[slot_at(key, size)] += 1
                return bucket + at
        return NULL

    cdef bint remove(self, Entry* entry, const uint8_t* key, size_t size) noexcept:
        """Returns whether that has left the key's slot empty."""
        cdef size_t slot
        entry.mark, self.count = 0, self.count - 1
        if not self.counts_slots:
            return False
        slot = slot_at(key, size)
        self.slot_keys[slot] -= self.slot_keys[slot] > 0
        return not self.slot_keys[slot]

    cdef void thin_out(self) noexcept:
        cdef size_t at
        for at in range(<size_t>(BUCKETS * BUCKET_ENTRIES)):
            if self.entries[at].mark >> (4 + self.level) & 1:
                self.entries[at].mark, self.count = 0, self.count - 1
        self.level += 1
