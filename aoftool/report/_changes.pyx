"""Counts deletions, overwrites and type changes over time, for each command and each prefix.

Time is counted in ticks: seconds, or a fixed number of writes. A series is one kind of change, in one
database, by one command, under one prefix. It has a count for each of CELLS equal spans of ticks.
"""

cimport cython
from libc.stdint cimport UINT32_MAX
from libc.stdlib cimport calloc, free

from aoftool.report._key_table cimport (
    UNKNOWN_TYPE,
    bucket_of,
    find,
    in_seconds,
    is_sampled,
    set_type,
    type_of,
)
from rdbkit.aof._scan cimport UNTIMED, key_place, word_data, word_size
from rdbkit.kernels._fingerprints cimport prefetch
from rdbkit.kernels._text cimport parse_canonical_integer
from rdbkit.protocol._slots cimport slot_at
from rdbkit.rdb.grammar._cursor cimport offset_of

from zlib import crc32

from rdbkit.protocol import reach

cdef enum:
    DEEPEST_PREFIX = 3
    LONGEST_PREFIX = 64
    SHORTEST_WORD = 3
    SAME_JOB_WRITES = 32  # A key that is written again this soon is being built up, and counts only once.
    SERIES_PER_DEPTH = 128  # This much room is kept for each shorter kind of prefix.

cdef uint64_t PRIME = 0x100000001B3
ANY_TYPE = UNKNOWN_TYPE
CELL_COUNT = CELLS


@cython.final
cdef class Effect:
    """This is what a command does, as `effect_of` has said."""


@cython.final
cdef class Changes:
    """A tick is `tick_commands` writes, or if that is 0, a second from `origin_ms` on."""

    def __cinit__(self, KeyTable table not None, effect_of, clock):
        self.cells = <Cell*>calloc(SERIES * CELLS, sizeof(Cell))
        if self.cells == NULL:
            raise MemoryError()
        self.table, self.effect_of, self.labels, self.time_ms = table, effect_of, [], UNTIMED
        self.origin_ms, self.tick_commands = clock.origin_ms, clock.tick_commands
        self.cell_ticks, self.step_ticks = max(clock.cell_ticks, 1), max(clock.step_ticks, 1)

    def __dealloc__(self):
        free(self.cells)

    def begin_part(self, size_t part, int64_t written_ms, bint is_counting):
        """`written_ms` stands for the time of any command that has none."""
        self.part, self.untimed_ms, self.is_counting = part, written_ms, is_counting

    def run(self, Scanner scanner not None):
        cdef size_t keys
        while scanner.advance():
            if scanner.verb.writes:
                keys = scanner.find_keys(True)
                self.warm(scanner.db, next_key(scanner))
                self.apply(scanner, self.effect_for(scanner.verb), keys)

    def watch(self, uint64_t hash, uint64_t first_tick, uint64_t last_tick, watcher):
        """From now on only watched series count, and each of their changes goes to `watcher`."""
        if len(self.labels) == SERIES:
            raise ValueError("too many series")
        self.series[len(self.labels)] = Series(hash, 0, first_tick, last_tick, 0)
        self.labels.append(None)
        self.slot_for(hash)[0] = len(self.labels)
        self.watchers = [*(self.watchers or ()), watcher]

    def last_emptied(self, size_t slot):
        """Returns the last tick in which the slot became empty, or -1."""
        return <int64_t>self.emptied_at[slot % SLOT_COUNT] - 1

    def by_cell(self):
        return [[self.totals[measure][at] for at in range(CELLS)] for measure in range(<int>MEASURES)]

    def repeated_commands(self):
        """Returns, for each cell, a number that stands for the last command which followed itself."""
        return self.repeated_effects

    def by_step(self, size_t count):
        count = min(count, <size_t>STEPS)
        return [[self.steps[measure][at] for at in range(count)] for measure in range(<int>MEASURES)]

    def series_of_at_least(self, uint64_t least):
        """Yields each one's hash, kind of change, database, command, prefix, counts and peaks."""
        cdef size_t number, at
        cdef uint64_t total
        cdef Cell* cells
        for number in range(<size_t>len(self.labels)):
            cells, total = self.cells + number * CELLS, 0
            for at in range(<size_t>CELLS):
                total += cells[at].count
            if total >= least:
                counts, peaks = [each.count for each in cells[:CELLS]], [each.peak for each in cells[:CELLS]]
                yield self.series[number].hash, *self.labels[number], counts, peaks

    cdef Effect effect_for(self, Verb verb):
        cdef Effect effect
        if verb.memo is None:
            verb.memo = effect = Effect()
            effect.action, effect.kind = self.effect_of(verb.signature)
            effect.name = "" if verb.signature is None else verb.signature.name
            effect.hash = crc32(effect.name.encode())
        return <Effect>verb.memo

    cdef void warm(self, uint64_t db, Span key) noexcept:
        prefetch(bucket_of(self.table, self.table.hash_of(db, key.at, left_in(&key))))

    cdef int apply(self, Scanner scanner, Effect effect, size_t keys) except -1:
        cdef size_t number, place
        cdef uint64_t hash
        cdef int kind = effect.kind
        cdef int64_t deadline_ms
        cdef Entry* entry
        if self.is_counting:
            self.follow_clock(scanner)
            self.measure(WRITTEN, max(keys, <size_t>1))
            if self.tick_commands and effect.hash == self.last_effect:
                self.measure(REPEATED, max(keys, <size_t>1))
                self.repeated_effects[self.cell] = effect.hash
            self.last_effect = effect.hash
        self.writes += self.is_counting
        if effect.action >= FLUSH:
            return self.sweep(scanner, effect)
        for number in range(keys if effect.action != NOTHING else 0):
            place = key_place(scanner, number)
            hash = self.table.hash_of(scanner.db, word_data(scanner, place), word_size(scanner, place))
            if not is_sampled(self.table, hash):
                continue
            if effect.action == DELETE:
                self.delete(scanner, effect, place, hash, keys)
            elif effect.action < RENAME or number:
                self.write(scanner, effect, kind, place, hash)
            elif (entry := find(self.table, hash)) == NULL:
                pass
            elif effect.action == PERSIST:
                entry.deadline = 0
            elif effect.action != EXPIRE:
                kind = type_of(entry)
                self.forget(entry, word_data(scanner, place), word_size(scanner, place))
            elif scanner.count > 2 and number_at(scanner, 2, &deadline_ms):
                entry.deadline = in_seconds(deadline_ms)
        return 0

    cdef inline void follow_clock(self, Scanner scanner) noexcept:
        if self.tick_commands:
            if self.writes < self.tick_end:
                return
            self.tick = self.writes // self.tick_commands
            self.tick_end = (self.tick + 1) * self.tick_commands
        elif scanner.time_ms > self.time_ms:  # A clock that steps back leaves the tick as it is.
            self.time_ms, self.tick = scanner.time_ms, max(scanner.time_ms - self.origin_ms, 0) // 1000
        else:
            return
        self.cell = min(self.tick // self.cell_ticks, <uint64_t>CELLS - 1)
        self.step = min(self.tick // self.step_ticks, <uint64_t>STEPS - 1)

    cdef inline void measure(self, Measure measure, uint64_t weight) noexcept:
        self.totals[<int>measure][self.cell] += weight * self.is_counting
        self.steps[<int>measure][self.step] += weight * self.is_counting

    cdef int write(self, Scanner scanner, Effect effect, int kind, size_t place, uint64_t hash) except -1:
        cdef Entry* entry = find(self.table, hash)
        cdef Recent* recent = &self.recent[hash % RECENT]
        cdef bint is_repeat = recent.hash == hash and self.writes - recent.write <= SAME_JOB_WRITES
        cdef bint replaces = REPLACE <= effect.action <= RENAME
        cdef bint has_other_type
        if entry == NULL or (is_repeat and recent.is_new):
            self.measure(CREATED, 1ULL << self.table.level)
            if entry == NULL or self.writes - recent.write <= 1:  # A hot key must not stay new for ever.
                recent[0] = Recent(hash, self.writes, True)
        if entry == NULL:
            entry = self.table.add(hash, kind, word_data(scanner, place), word_size(scanner, place))
        elif replaces or effect.action == EDIT:
            has_other_type = UNKNOWN_TYPE != kind != type_of(entry) != UNKNOWN_TYPE
            if replaces and has_other_type:
                self.note(scanner, effect, RETYPED, place)
            elif not is_repeat:
                self.note(scanner, effect, OVERWRITTEN, place)
                recent[0] = Recent(hash, self.writes, False)
            set_type(entry, kind)
        if entry != NULL and replaces:
            entry.deadline = deadline_after(scanner, entry.deadline) if effect.action == SET else 0
        return 0

    cdef int delete(self, Scanner scanner, Effect effect, size_t place, uint64_t hash, size_t keys) except -1:
        """A command that deleted nothing is not logged. So its only key existed, even if it is forgotten."""
        cdef Entry* entry = find(self.table, hash)
        cdef int64_t now_ms = self.untimed_ms if scanner.time_ms == UNTIMED else scanner.time_ms
        if entry == NULL:
            return self.note(scanner, effect, DELETED, place) if keys == 1 else 0
        if not (keys == 1 and 0 < entry.deadline <= now_ms // 1000 + 1):  # Otherwise the key has expired.
            self.note(scanner, effect, DELETED, place)
        self.forget(entry, word_data(scanner, place), word_size(scanner, place))
        return 0

    cdef inline void forget(self, Entry* entry, const uint8_t* key, size_t size) noexcept:
        if self.table.remove(entry, key, size):
            self.emptied_at[slot_at(key, size)] = self.tick + 1

    cdef int note(self, Scanner scanner, Effect effect, Measure change, size_t place) except -1:
        """Counts the change under the empty prefix, and under each longer one that ends before any digit."""
        cdef const uint8_t* key = word_data(scanner, place)
        cdef size_t size = word_size(scanner, place), end = 0, start = 0, depth, at
        cdef uint64_t hash = (effect.hash << 32 ^ scanner.db << 2 ^ change) * PRIME
        cdef uint64_t weight = 1ULL << self.table.level
        cdef uint32_t* slot
        cdef Series* series
        cdef Cell* cell
        if not self.is_counting:
            return 0
        self.measure(change, weight)
        for depth in range(<size_t>DEEPEST_PREFIX + 1):
            if depth:
                start, end = end, end_of_word(key, end, min(size, <size_t>LONGEST_PREFIX))
                if end == start:
                    break
                for at in range(start, end):
                    hash = (hash ^ key[at]) * PRIME
            if not (slot := self.slot_for(hash))[0]:
                if self.watchers is not None or <size_t>len(self.labels) >= SERIES - depth * SERIES_PER_DEPTH:
                    continue
                self.series[len(self.labels)].hash = hash
                self.labels.append((<int>change, scanner.db, effect.name, key[:end]))
                slot[0] = len(self.labels)
            series = &self.series[slot[0] - 1]
            if self.watchers is None:
                cell = self.cells + (slot[0] - 1) * CELLS + self.cell
                series.in_tick = min(weight + (series.in_tick if series.tick == self.tick else 0), UINT32_MAX)
                series.tick = self.tick
                cell.count, cell.peak = min(cell.count + weight, UINT32_MAX), max(cell.peak, series.in_tick)
            elif series.first_watched <= self.tick <= series.last_watched:
                self.watchers[slot[0] - 1](
                    self.tick,
                    scanner.time_ms,
                    self.part,
                    scanner.committed if scanner.in_transaction else scanner.start,
                    offset_of(scanner.cursor),
                    slot_at(key, size),
                )
        return 0

    cdef inline uint32_t* slot_for(self, uint64_t hash) noexcept:
        cdef size_t at = (hash * 0x9E3779B97F4A7C15ULL >> 40) % SERIES_SLOTS
        while self.index[at] and self.series[self.index[at] - 1].hash != hash:
            at = (at + 1) % SERIES_SLOTS
        return &self.index[at]

    cdef int sweep(self, Scanner scanner, Effect effect) except -1:
        if effect.action == DROP_SLOTS:
            self.table.drop_slots(reach.sweep_of(effect.name, scanner.argv(), scanner.db).slots)
        elif effect.action != SWAP:
            self.table.flush(None if effect.action == FLUSH_ALL else scanner.db)
        elif len(databases := reach.named_databases(effect.name, scanner.argv())) == 2:
            self.table.swap(*databases)
        return 0


cdef inline size_t end_of_word(const uint8_t* key, size_t start, size_t size) noexcept:
    """Measures `user:` in `user:7`, or `user` in `user7`. Returns `start` if no such word begins there."""
    cdef size_t at
    for at in range(start, size):
        if key[at] in b":/|":
            return at + 1
        if 48 <= key[at] <= 57:
            return at if not start and at >= SHORTEST_WORD else start
    return start


cdef inline bint number_at(Scanner scanner, size_t place, int64_t* number) noexcept:
    return parse_canonical_integer(word_data(scanner, place), word_size(scanner, place), number)


cdef inline uint32_t deadline_after(Scanner scanner, uint32_t before) noexcept:
    """Returns the deadline that a SET leaves. Servers log every kind of expiry as PXAT."""
    cdef size_t place
    cdef int64_t deadline_ms
    for place in range(3, scanner.count):
        if word_size(scanner, place) == 7 and word_data(scanner, place)[0] in b"kK":
            return before
        if word_size(scanner, place) == 4 and word_data(scanner, place)[0] in b"pP":
            if place + 1 < scanner.count and number_at(scanner, place + 1, &deadline_ms):
                return in_seconds(deadline_ms)
    return 0
