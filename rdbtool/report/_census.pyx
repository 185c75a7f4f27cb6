"""Adds up a dataset as it is walked, with no object per key."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, put, room
from rdbkit.protocol._slots cimport slot_at
from rdbkit.rdb.grammar._visitor cimport KIND_MODULE, NO_DEADLINE, Head
from rdbkit.rdb.memory._weigher cimport Cost, Weigher
from rdbtool.report._outliers cimport Hotspots, TopKeys
from rdbtool.report._patterns cimport PrefixRules
from rdbtool.report._prefixes cimport PrefixTree, Weights

from rdbkit.rdb.modules.registry import decode_module
from rdbkit.values import ModuleAux

cdef enum:
    KINDS = 11
    MAX_BUCKETS = 16
    FEW = 10
    MOST_SHARED_TOP = 1000  # With a longer list, helpers would mostly wait for the GIL.


cdef struct Tally:
    uint64_t keys
    uint64_t bytes
    uint64_t elements
    uint64_t expires
    uint64_t memory


cdef struct Sighting:
    # The counts that depend on the order of the keys need this much of each.
    uint64_t pattern_hash
    uint64_t memory
    int64_t deadline
    uint32_t size
    uint32_t key_end
    uint16_t slot
    uint8_t is_cold


cdef inline void count_key(Tally* tally, Head head, uint64_t memory) noexcept nogil:
    tally.keys += 1
    tally.bytes += head.size
    tally.elements += head.elements
    tally.expires += head.deadline != NO_DEADLINE
    tally.memory += memory


cdef int add_up(dict totals, object name, tuple more) except -1:
    totals[name] = tuple([a + b for a, b in zip(totals.get(name, (0, 0, 0, 0, 0)), more)])


cdef int settle(Tally* tally, dict totals, object name) except -1:
    """Moves what was counted into `totals`."""
    if tally.keys:
        add_up(totals, name, (tally.keys, tally.bytes, tally.elements, tally.expires, tally.memory))
        tally[0] = Tally(0, 0, 0, 0, 0)
    return 0


cdef class Totals(Weigher):
    """Keeps the figures that are the same in any order of the keys."""

    cdef readonly TopKeys biggest, heaviest, hottest
    cdef readonly dict tallies  # This maps (db, kind) to the fields of a Tally.
    cdef readonly dict module_tallies  # This maps a module's name to the same.
    cdef readonly uint64_t big_keys, big_memory, hot_keys, hot_memory
    cdef readonly uint64_t expiring_fields
    cdef readonly uint64_t emptied_hashes  # These keys have not expired, but all their fields have.
    cdef tuple settings
    cdef uint64_t least_big_memory, least_big_elements
    cdef int64_t least_hot_frequency, least_cold_seconds
    cdef uint64_t db
    cdef Tally current[KINDS]
    cdef Tally of_module
    cdef str tallied_module
    cdef int64_t bounds[MAX_BUCKETS]
    cdef Tally buckets[MAX_BUCKETS + 1]
    cdef int bound_count

    def __init__(self, holder, size_t top, bounds, thresholds):
        Weigher.__init__(self, holder.design, holder.is_loaded)
        if not 1 <= len(bounds) <= MAX_BUCKETS:
            raise ValueError("too many or too few bounds")
        self.settings, self.tallies, self.module_tallies = (holder, top, bounds, thresholds), {}, {}
        self.biggest, self.heaviest, self.hottest = TopKeys(top), TopKeys(max(top, <size_t>FEW)), TopKeys(FEW)
        self.least_big_memory, self.least_big_elements = thresholds.big_memory, thresholds.big_elements
        self.least_hot_frequency, self.least_cold_seconds = thresholds.hot_frequency, thresholds.cold_seconds
        self.bound_count = len(bounds)
        for index, bound in enumerate(bounds):
            self.bounds[index] = bound

    def deadline_buckets(self):
        return [(each.keys, each.bytes, each.memory) for each in self.buckets[:self.bound_count + 1]]

    def finish(self):
        for kind in range(KINDS):
            settle(&self.current[kind], self.tallies, (self.db, kind))
        settle(&self.of_module, self.module_tallies, self.tallied_module)

    cdef int take_over(self, Totals later) except -1:
        self.finish()
        later.finish()
        for own, more in ((self.tallies, later.tallies), (self.module_tallies, later.module_tallies)):
            for name, counts in more.items():
                add_up(own, name, counts)
            more.clear()
        for index in range(self.bound_count + 1):
            self.buckets[index].keys += later.buckets[index].keys
            self.buckets[index].bytes += later.buckets[index].bytes
            self.buckets[index].memory += later.buckets[index].memory
            later.buckets[index] = Tally(0, 0, 0, 0, 0)
        self.biggest.absorb(later.biggest)
        self.heaviest.absorb(later.heaviest)
        self.hottest.absorb(later.hottest)
        self.big_keys, self.big_memory = self.big_keys + later.big_keys, self.big_memory + later.big_memory
        self.hot_keys, self.hot_memory = self.hot_keys + later.hot_keys, self.hot_memory + later.hot_memory
        self.expiring_fields += later.expiring_fields
        self.emptied_hashes += later.emptied_hashes
        self.spare_bytes += later.spare_bytes
        later.big_keys = later.big_memory = later.hot_keys = later.hot_memory = 0
        later.expiring_fields = later.emptied_hashes = later.spare_bytes = 0

    cdef int count_module(self, Head head, uint64_t memory) except -1 nogil:
        if self.modules.module is not self.tallied_module:
            with gil:
                settle(&self.of_module, self.module_tallies, self.tallied_module)
                self.tallied_module = self.modules.module
        count_key(&self.of_module, head, memory)


cdef inline int add_key(Totals totals, PrefixRules rules, Head head, Sighting* seen) except -1 nogil:
    cdef bint expires = head.deadline != NO_DEADLINE
    cdef int bucket = 0, index
    cdef Cost cost = totals.weigh(head)
    cdef uint64_t memory = <int64_t>cost.allocated, reported = <int64_t>cost.reported
    rules.apply(head.key.data, head.key.size)
    seen.pattern_hash, seen.memory, seen.deadline = rules.hash, memory, head.deadline
    seen.slot = slot_at(head.key.data, head.key.size)
    seen.is_cold = head.idle_seconds >= totals.least_cold_seconds
    if head.db != totals.db:
        with gil:
            totals.finish()
        totals.db = head.db
    count_key(&totals.current[<int>head.encoding.kind], head, memory)
    if head.encoding.kind == KIND_MODULE:
        totals.count_module(head, memory)
    if expires:
        for index in range(totals.bound_count):
            bucket += head.deadline >= totals.bounds[index]
        totals.buckets[bucket].keys += 1
        totals.buckets[bucket].bytes += head.size
        totals.buckets[bucket].memory += memory
    if head.expiring_fields:
        totals.expiring_fields += head.expiring_fields
        if head.expiring_fields == head.elements and head.last_field_deadline < totals.bounds[0]:
            totals.emptied_hashes += bucket > 0 or not expires
    if head.size > totals.biggest.to_beat:
        totals.biggest.enter(head.size, head, reported)
    if reported > totals.heaviest.to_beat:
        totals.heaviest.enter(reported, head, reported)
    if reported >= totals.least_big_memory or head.elements >= totals.least_big_elements:
        totals.big_keys, totals.big_memory = totals.big_keys + 1, totals.big_memory + memory
    if head.frequency >= totals.least_hot_frequency:
        totals.hot_keys, totals.hot_memory = totals.hot_keys + 1, totals.hot_memory + memory
        if <uint64_t>head.frequency > totals.hottest.to_beat:
            totals.hottest.enter(head.frequency, head, reported)
    return 0


@cython.final
cdef class CensusHelper(Totals):
    cdef PrefixRules rules
    cdef Buffer sightings, names

    def __init__(self, PrefixRules rules not None, *settings):
        Totals.__init__(self, *settings)
        self.rules, self.sightings, self.names = rules.copy(), Buffer(), Buffer()
        self.modules.is_helping = True

    cdef int end_key(self, Head head) except -1 nogil:
        cdef Sighting* seen = <Sighting*>room(self.sightings, sizeof(Sighting))
        add_key(self, self.rules, head, seen)
        put(self.names, head.key.data, head.key.size)
        seen.size, seen.key_end = head.size, self.names.size
        self.sightings.size += sizeof(Sighting)
        return 0


@cython.final
cdef class Census(Totals):
    """`bounds` are ascending times, starting with now. Bucket i counts the keys expiring before bound i."""

    cdef readonly PrefixTree prefixes, cold
    cdef readonly Hotspots hotspots
    cdef readonly list index_names

    def __init__(self, holder, size_t top, bounds, int64_t origin_ms, thresholds, rules=None):
        Totals.__init__(self, holder, top, bounds, thresholds)
        self.prefixes, self.cold = PrefixTree(rules), PrefixTree(rules)
        self.hotspots, self.index_names = Hotspots(origin_ms), []

    def extra(self, record):
        if isinstance(record, ModuleAux):
            self.index_names += getattr(decode_module(record), "indexes", ())

    def helper(self):
        if self.biggest.most > MOST_SHARED_TOP:
            return None
        self.take_over(helper := CensusHelper(self.prefixes.rules, *self.settings))  # It learns what to beat.
        return helper

    def absorb(self, CensusHelper helper not None):
        cdef const Sighting* seen = <Sighting*>helper.sightings.data
        cdef const uint8_t* key = helper.names.data
        cdef size_t size
        self.take_over(helper)
        with nogil:
            for _ in range(helper.sightings.size // sizeof(Sighting)):
                size = helper.names.data + seen.key_end - key
                self.count_in_order(key, size, seen, seen.size)
                key, seen = key + size, seen + 1
        helper.sightings.size = helper.names.size = 0

    cdef inline int count_in_order(
        self, const uint8_t* key, size_t size, const Sighting* seen, uint64_t record_size
    ) except -1 nogil:
        cdef Weights weights
        if seen.is_cold:
            weights.of[0], weights.of[1], weights.of[2], weights.of[3] = seen.memory, 0, 0, 0
            self.cold.count_hashed(seen.pattern_hash, key, size, &weights)
        self.hotspots.count_key(key, size, seen.slot, seen.deadline, seen.memory)
        weights.of[0], weights.of[1] = record_size, seen.deadline != NO_DEADLINE
        weights.of[2], weights.of[3] = seen.memory, 0
        return self.prefixes.count_hashed(seen.pattern_hash, key, size, &weights)

    cdef int end_key(self, Head head) except -1 nogil:
        cdef Sighting seen
        add_key(self, self.prefixes.rules, head, &seen)
        return self.count_in_order(head.key.data, head.key.size, &seen, head.size)
