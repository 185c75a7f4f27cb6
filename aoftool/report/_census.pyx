"""Counts writes by key, by prefix and over time, and notes what destroys data, in bounded memory."""

cimport cython
from libc.stdint cimport UINT32_MAX, UINT64_MAX, int64_t, uint8_t, uint32_t, uint64_t

from aoftool.report._changes cimport DELETE, FLUSH, Changes, Effect, next_key
from rdbkit.aof._scan cimport UNTIMED, Scanner, key_place, word_data, word_size
from rdbkit.kernels._fingerprints cimport map_table, prefetch, quick_hash, unmap_table
from rdbkit.kernels._span cimport Span, left_in
from rdbtool.report._prefixes cimport PrefixTree

from collections import deque

cdef enum:
    SLOTS = 1 << 18
    NEIGHBOURS = 8
    SPARE_LEADERS = 1000
    LISTED_EVENTS = 10000
    BURST_KEYS = 100
    BURST_PAUSE_MS = 2000
    BURST_FADE = 1000

cdef struct Tally:
    uint32_t tag
    uint32_t count  # The top bit says that the key is in `leaders`.

cdef struct Burst:
    int64_t lead  # This is the number of deleted keys minus the number of other writes.
    int64_t peak
    uint64_t keys, peak_keys
    size_t part
    uint64_t offset, db
    int64_t first_ms, last_ms, peak_ms

cdef uint32_t NAMED = 1U << 31


@cython.final
cdef class Census:
    """When the table is full, the least written keys are dropped, and `is_exact` becomes false."""

    cdef Tally* tallies
    cdef dict leaders
    cdef size_t top
    cdef uint32_t threshold
    cdef int64_t first_ms, step_ms
    cdef uint64_t buckets[256]
    cdef size_t bucket_count
    cdef Burst burst
    cdef readonly PrefixTree prefixes
    cdef readonly object events
    cdef readonly uint64_t event_count, writes
    cdef readonly bint is_exact

    def __cinit__(self, size_t top, int64_t first_ms, int64_t step_ms, size_t buckets):
        self.tallies = <Tally*>map_table(SLOTS * sizeof(Tally))
        self.top, self.first_ms, self.step_ms = top, first_ms, step_ms
        self.bucket_count = min(buckets, <size_t>256)
        self.leaders, self.prefixes, self.events = {}, PrefixTree(), deque(maxlen=LISTED_EVENTS)
        self.is_exact = True

    def __dealloc__(self):
        unmap_table(self.tallies, SLOTS * sizeof(Tally))

    def count(self, Scanner scanner not None, size_t part, Changes changes not None):
        """Passes each write on to `changes` too, so that one scan serves both."""
        cdef Effect effect
        cdef size_t keys, number, place
        while scanner.advance():
            if not scanner.verb.writes:
                continue
            effect = changes.effect_for(scanner.verb)
            self.writes += 1
            if self.bucket_count and scanner.time_ms != UNTIMED:
                place = max(scanner.time_ms - self.first_ms, 0) // self.step_ms
                self.buckets[min(place, self.bucket_count - 1)] += 1
            keys = scanner.find_keys(True)
            self.look_ahead(scanner, changes)
            for number in range(keys):
                place = key_place(scanner, number)
                self.count_key(scanner.db, word_data(scanner, place), word_size(scanner, place))
            changes.apply(scanner, effect, keys)
            if effect.action >= FLUSH or (not keys and effect.name == "function|flush"):
                self.end_burst()
                self.note(part, scanner.start, scanner.time_ms, scanner.db, scanner.argv(), 0, UNTIMED)
            elif effect.action == DELETE:
                self.count_deletions(scanner, part, keys)
            elif self.burst.lead:
                self.burst.lead -= 1
                if not self.burst.lead or self.burst.lead < self.burst.peak - BURST_FADE:
                    self.end_burst()

    def finish(self):
        """Returns the writes in each time step, and the most written keys with their databases and counts."""
        self.end_burst()
        writes = [self.buckets[at] for at in range(self.bucket_count)]
        keys = [(*name, self.tallies[<size_t>at].count - NAMED) for at, name in self.leaders.items()]
        return writes, sorted(keys, key=lambda row: (-row[2], row))[:self.top]

    cdef inline void look_ahead(self, Scanner scanner, Changes changes) noexcept:
        """Both tables miss the processor's cache, so their entries for the next command are fetched now."""
        cdef Span key = next_key(scanner)
        cdef uint64_t hash
        if left_in(&key):
            hash = quick_hash(key.at, left_in(&key), scanner.db)
            prefetch(&self.tallies[hash % SLOTS // NEIGHBOURS * NEIGHBOURS])
            changes.warm(scanner.db, key)

    cdef inline int count_key(self, uint64_t db, const uint8_t* key, size_t size) except -1:
        cdef uint64_t hash = quick_hash(key, size, db)
        cdef size_t first = hash % SLOTS // NEIGHBOURS * NEIGHBOURS, at, other
        cdef uint64_t rank, least = UINT64_MAX
        cdef uint32_t tag = hash >> 32
        self.prefixes.count_key(key, size, 0, 0, 0)
        for other in range(<size_t>NEIGHBOURS):  # This loop avoids branches, which the CPU would mispredict.
            rank = <uint64_t>self.tallies[first + other].count + 1
            least = min(least, rank * (self.tallies[first + other].tag != tag) * NEIGHBOURS + other)
        at = first + least % NEIGHBOURS
        if least >= NEIGHBOURS:
            self.is_exact &= not self.tallies[at].count
            if self.tallies[at].count & NAMED:
                del self.leaders[at]
            self.tallies[at] = Tally(tag, 0)
        self.tallies[at].count += self.tallies[at].count | NAMED != UINT32_MAX
        if self.threshold < self.tallies[at].count < NAMED:
            self.tallies[at].count |= NAMED
            self.leaders[at] = (db, key[:size])
            if <size_t>len(self.leaders) > 2 * self.top + SPARE_LEADERS:
                self.drop_laggards()
        return 0

    cdef int drop_laggards(self) except -1:
        ranked = sorted([(self.tallies[<size_t>at].count, at) for at in self.leaders], reverse=True)
        self.threshold = ranked[self.top][0] - NAMED
        for _, at in ranked[self.top:]:
            self.tallies[<size_t>at].count &= ~NAMED
            del self.leaders[at]
        return 0

    cdef int count_deletions(self, Scanner scanner, size_t part, size_t keys) except -1:
        cdef Burst* burst = &self.burst
        if burst.lead and scanner.time_ms - burst.last_ms > BURST_PAUSE_MS:
            self.end_burst()
        if not burst.lead:
            burst.part, burst.offset, burst.db = part, scanner.start, scanner.db
            burst.first_ms = scanner.time_ms
        burst.lead, burst.keys, burst.last_ms = burst.lead + keys, burst.keys + keys, scanner.time_ms
        if burst.lead > burst.peak:
            burst.peak, burst.peak_keys, burst.peak_ms = burst.lead, burst.keys, scanner.time_ms
        return 0

    cdef int end_burst(self) except -1:
        cdef Burst* run = &self.burst
        if run.peak >= BURST_KEYS:
            self.note(run.part, run.offset, run.first_ms, run.db, None, run.peak_keys, run.peak_ms)
        run.lead = run.peak = run.keys = 0
        return 0

    cdef int note(self, part, offset, time_ms, db, argv, keys, last_ms) except -1:
        self.events.append((part, offset, time_ms, db, argv, keys, last_ms))
        self.event_count += 1
        return 0
