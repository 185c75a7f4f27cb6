"""Checks an RDB, and makes a row for each of its keys in the same walk."""

cimport cython
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, put
from rdbkit.kernels._fingerprints cimport keyed_fingerprint
from rdbkit.kernels._keyed_hashes cimport keyed_mix, lane
from rdbkit.kernels._span cimport Item
from rdbkit.rdb.grammar._visitor cimport (
    FLAW, KIND_HASH, KIND_MODULE, KIND_STRING, WRONG_STREAM_LENGTH, Head, Id, StreamState
)
from rdbkit.rdb.read._checks cimport Checker
from rdbtool.diff._digest cimport Digester
from rdbtool.differential._rows cimport Extent, Row

import os

from rdbkit.errors import Unsupported
from rdbtool.differential.module_meanings import lasting_facts


@cython.final
cdef class Indexer(Checker):
    """Leaves the search for repeated keys to whoever sorts the rows, since that needs no memory for each key.

    `may_be_keydb` says that the TTL of a member can lie outside its key's value.
    """

    cdef Digester digester
    cdef Buffer rows, extents
    cdef bint is_string, may_be_keydb, is_unfit
    cdef uint64_t unique
    cdef readonly uint64_t end  # This is the offset after the latest key.
    cdef readonly uint64_t end_db

    def __init__(self, bytes secret, *, bint may_be_keydb):
        Checker.__init__(self, allows_flaws=True, checks_keys=False)
        self.digester = Digester(with_ttls=True, with_bookkeeping=False, with_counters=True, secret=secret)
        self.skips_strings, self.wants_module_body, self.may_be_keydb = False, True, may_be_keydb
        self.rows, self.extents, self.unique = Buffer(), Buffer(), int.from_bytes(os.urandom(8))

    @property
    def waiting(self):
        return self.rows.size // sizeof(Row)

    def take(self):
        """Returns the rows and the extents of the keys that have ended since the last call."""
        taken = self.rows.to_bytes(), self.extents.to_bytes()
        self.rows.shrink()
        self.extents.shrink()
        return taken

    cdef int expect_keys(self, uint64_t count) except -1 nogil:
        pass

    cdef int begin_key(self, Head head) except -1 nogil:
        self.is_string, self.is_unfit = head.encoding.kind == KIND_STRING, False
        self.digester.begin_key(head)
        return Checker.begin_key(self, head)

    cdef int end_key(self, Head head) except -1 with gil:
        cdef const uint64_t* secrets = self.digester.secrets
        cdef Extent extent = Extent(head.offset, head.offset + head.size)
        cdef Row row
        if self.key_count == UINT32_MAX:
            raise Unsupported(f"differential backups take at most {UINT32_MAX:,} keys")
        row.mark = keyed_fingerprint(head.key.data, head.key.size, head.db, secrets)
        row.ordinal = <uint32_t>self.key_count
        row.digest = keyed_mix(self.digest(head), head.deadline, secrets)
        # A key must never match if it is faulty, or if the walk gives it in a form that its file cannot hold.
        self.is_unfit |= head.stored_code != head.encoding.code and head.encoding.kind != KIND_HASH
        if self.is_unfit or self.is_flawed or head.traits & (FLAW | WRONG_STREAM_LENGTH):
            row.digest = self.unique
        put(self.rows, &row, sizeof(Row))
        put(self.extents, &extent, sizeof(Extent))
        self.end, self.end_db = extent.end, head.db
        return Checker.end_key(self, head)

    cdef uint64_t digest(self, Head head) except? 0:
        cdef bytes fact
        if head.encoding.kind != KIND_MODULE or self.is_flawed:
            return self.digester.digest(head)
        if (facts := lasting_facts(head.module_id, head.body, head.module_id_size)) is None:
            return self.digester.digest(head)
        for fact in facts:
            self.digester.total += lane(fact, len(fact), head.module_id, self.digester.secrets)
        return self.digester.conclude(head)

    cdef int element(self, Item* item) except -1 nogil:
        self.digester.element(item)
        return 0 if self.is_string else Checker.element(self, item)

    cdef int member_deadline(self, Item* name, int64_t deadline) except -1 nogil:
        self.is_unfit |= self.may_be_keydb
        return self.digester.member_deadline(name, deadline)

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 nogil:
        self.digester.field(name, value, deadline)
        return Checker.field(self, name, value, deadline)

    cdef int path(self, Item* name) except -1 nogil:
        self.digester.path(name)
        return Checker.path(self, name)

    cdef int scored(self, Item* member, double score) except -1 nogil:
        self.digester.scored(member, score)
        return Checker.scored(self, member, score)

    cdef int slot(self, uint64_t index, Item* value) except -1 nogil:
        self.digester.slot(index, value)
        return Checker.slot(self, index, value)

    cdef int entry(self, Id id) except -1 nogil:
        self.digester.entry(id)
        return Checker.entry(self, id)

    cdef int entry_field(self, Item* name, Item* value) except -1 nogil:
        self.digester.entry_field(name, value)
        return Checker.entry_field(self, name, value)

    cdef int stream_state(self, StreamState* state) except -1 nogil:
        self.digester.stream_state(state)
        return Checker.stream_state(self, state)

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 nogil:
        self.digester.group(name, last_id, entries_read)
        return Checker.group(self, name, last_id, entries_read)

    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 nogil:
        self.digester.pending(id, delivered_at_ms, delivery_count)
        return Checker.pending(self, id, delivered_at_ms, delivery_count)

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 nogil:
        self.digester.consumer(name, seen_at_ms, active_at_ms)
        return Checker.consumer(self, name, seen_at_ms, active_at_ms)

    cdef int owned(self, Id id) except -1 nogil:
        self.digester.owned(id)
        return Checker.owned(self, id)

    cdef int nacked(self, Id id) except -1 nogil:
        self.digester.nacked(id)
        return Checker.nacked(self, id)

    cdef int idempotency(self, uint64_t duration_seconds, uint64_t max_size) except -1 nogil:
        self.digester.idempotency(duration_seconds, max_size)
        return Checker.idempotency(self, duration_seconds, max_size)

    cdef int producer(self, bytes name) except -1 nogil:
        self.digester.producer(name)
        return Checker.producer(self, name)

    cdef int produced(self, bytes idempotent_id, Id id) except -1 nogil:
        self.digester.produced(idempotent_id, id)
        return Checker.produced(self, idempotent_id, id)

    cdef int end_idempotency(self, uint64_t added, uint64_t duplicates) except -1 nogil:
        self.digester.end_idempotency(added, duplicates)
        return Checker.end_idempotency(self, added, duplicates)
