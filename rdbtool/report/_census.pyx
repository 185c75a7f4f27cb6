"""Adds up a dataset as it is walked, with no object per key."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from rdbkit.rdb.grammar._visitor cimport KIND_MODULE, NO_DEADLINE, Head
from rdbkit.rdb.memory._weigher cimport Cost, Weigher
from rdbtool.report._outliers cimport Hotspots, TopKeys
from rdbtool.report._prefixes cimport PrefixTree

from rdbkit.rdb.modules.registry import decode_module
from rdbkit.values import ModuleAux

cdef enum:
    KINDS = 11
    MAX_BUCKETS = 16
    FEW = 10


cdef struct Tally:
    uint64_t keys
    uint64_t bytes
    uint64_t elements
    uint64_t expires
    uint64_t memory


cdef inline void count_key(Tally* tally, Head head, uint64_t memory) noexcept:
    tally.keys += 1
    tally.bytes += head.size
    tally.elements += head.elements
    tally.expires += head.deadline != NO_DEADLINE
    tally.memory += memory


cdef int settle(Tally* tally, dict totals, object name) except -1:
    """Moves what was counted into `totals`."""
    if tally.keys:
        more = (tally.keys, tally.bytes, tally.elements, tally.expires, tally.memory)
        totals[name] = tuple([a + b for a, b in zip(totals.get(name, (0, 0, 0, 0, 0)), more)])
        tally[0] = Tally(0, 0, 0, 0, 0)
    return 0


@cython.final
cdef class Census(Weigher):
    """`bounds` are ascending times, starting with now. Bucket i counts the keys expiring before bound i."""

    cdef readonly PrefixTree prefixes, cold
    cdef readonly TopKeys biggest, heaviest, hottest
    cdef readonly Hotspots hotspots
    cdef readonly dict tallies  # This maps (db, kind) to the fields of a Tally.
    cdef readonly dict module_tallies  # This maps a module's name to the same.
    cdef readonly list index_names
    cdef readonly uint64_t big_keys, big_memory, hot_keys, hot_memory
    cdef readonly uint64_t expiring_fields
    cdef readonly uint64_t emptied_hashes  # These keys have not expired, but all their fields have.
    cdef uint64_t least_big_memory, least_big_elements
    cdef int64_t least_hot_frequency, least_cold_seconds
    cdef uint64_t db
    cdef Tally current[KINDS]
    cdef Tally of_module
    cdef str tallied_module
    cdef int64_t bounds[MAX_BUCKETS]
    cdef Tally buckets[MAX_BUCKETS + 1]
    cdef int bound_count

    def __init__(self, holder, size_t top, bounds, int64_t origin_ms, thresholds, rules=None):
        Weigher.__init__(self, holder.design, holder.is_loaded)
        if not 1 <= len(bounds) <= MAX_BUCKETS:
            raise ValueError("too many or too few bounds")
        self.prefixes, self.cold, self.tallies = PrefixTree(rules), PrefixTree(rules), {}
        self.hotspots, self.module_tallies, self.index_names = Hotspots(origin_ms), {}, []
        self.biggest, self.heaviest, self.hottest = TopKeys(top), TopKeys(max(top, <size_t>FEW)), TopKeys(FEW)
        self.least_big_memory, self.least_big_elements = thresholds.big_memory, thresholds.big_elements
        self.least_hot_frequency, self.least_cold_seconds = thresholds.hot_frequency, thresholds.cold_seconds
        self.bound_count = len(bounds)
        for index, bound in enumerate(bounds):
            self.bounds[index] = bound

    def deadline_buckets(self):
        return [(each.keys, each.bytes, each.memory) for each in self.buckets[:self.bound_count + 1]]

    def extra(self, record):
        if isinstance(record, ModuleAux):
            self.index_names += getattr(decode_module(record), "indexes", ())

    def finish(self):
        for kind in range(KINDS):
            settle(&self.current[kind], self.tallies, (self.db, kind))
        settle(&self.of_module, self.module_tallies, self.tallied_module)

    cdef int end_key(self, Head head) except -1:
        cdef bint expires = head.deadline != NO_DEADLINE
        cdef int bucket = 0, index
        cdef Cost cost = self.weigh(head)
        cdef uint64_t memory = <int64_t>cost.allocated, reported = <int64_t>cost.reported
        if head.db != self.db:
            self.finish()
            self.db = head.db
        count_key(&self.current[<int>head.encoding.kind], head, memory)
        if head.encoding.kind == KIND_MODULE:
            if self.modules.module is not self.tallied_module:
                settle(&self.of_module, self.module_tallies, self.tallied_module)
                self.tallied_module = self.modules.module
            count_key(&self.of_module, head, memory)
        if expires:
            for index in range(self.bound_count):
                bucket += head.deadline >= self.bounds[index]
            self.buckets[bucket].keys += 1
            self.buckets[bucket].bytes += head.size
            self.buckets[bucket].memory += memory
        if head.expiring_fields:
            self.expiring_fields += head.expiring_fields
            if head.expiring_fields == head.elements and head.last_field_deadline < self.bounds[0]:
                self.emptied_hashes += bucket > 0 or not expires
        if head.size > self.biggest.to_beat:
            self.biggest.enter(head.size, head, reported)
        if reported > self.heaviest.to_beat:
            self.heaviest.enter(reported, head, reported)
        if reported >= self.least_big_memory or head.elements >= self.least_big_elements:
            self.big_keys, self.big_memory = self.big_keys + 1, self.big_memory + memory
        if head.frequency >= self.least_hot_frequency:
            self.hot_keys, self.hot_memory = self.hot_keys + 1, self.hot_memory + memory
            if <uint64_t>head.frequency > self.hottest.to_beat:
                self.hottest.enter(head.frequency, head, reported)
        if head.idle_seconds >= self.least_cold_seconds:
            self.cold.count_key(head.key.data, head.key.size, memory, 0, 0)
        self.hotspots.count_key(head, memory)
        return self.prefixes.count_key(head.key.data, head.key.size, head.size, expires, memory)
