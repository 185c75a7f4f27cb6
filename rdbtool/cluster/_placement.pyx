"""Checks a shard's snapshot, and notes the keys in it that may belong to another shard."""

cimport cython
from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._span cimport item_bytes
from rdbkit.protocol._slots cimport SLOT_COUNT, slot_at
from rdbkit.rdb.grammar._visitor cimport Head
from rdbkit.rdb.read._checks cimport Checker


cdef enum Standing:
    FOREIGN
    OWN
    SHARED


@cython.final
cdef class Placement(Checker):
    """The keys lie between the offsets `start` and `end`, and the first one is in database `db`.

    `foreign` has the byte ranges of keys in other shards' slots. `shared` has the database, name and range of
    each key in a slot that is being migrated.
    """

    cdef uint8_t standings[SLOT_COUNT]
    cdef readonly uint64_t start, end, db, foreign_keys
    cdef readonly list foreign, shared, extras

    def __init__(self, own_slots, shared_slots):
        Checker.__init__(self, allows_flaws=True)
        self.foreign, self.shared, self.extras = [], [], []
        for slots, standing in ((own_slots, OWN), (shared_slots, SHARED)):
            for slot in slots:
                self.standings[<size_t>slot % SLOT_COUNT] = standing

    def extra(self, record):
        Checker.extra(self, record)
        self.extras.append(record)

    cdef int end_key(self, Head head) except -1 with gil:
        cdef uint8_t standing = self.standings[slot_at(head.key.data, head.key.size)]
        if not self.start:
            self.start, self.db = head.offset, head.db
        self.end = head.offset + head.size
        if standing == SHARED:
            self.shared.append((head.db, item_bytes(&head.key), head.offset, self.end))
        elif standing == FOREIGN:
            self.foreign_keys += 1
            is_next = self.foreign and self.foreign[-1][1] == head.offset
            self.foreign.append((self.foreign.pop()[0] if is_next else head.offset, self.end))
        return Checker.end_key(self, head)
