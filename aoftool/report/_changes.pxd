cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from aoftool.report._key_table cimport Entry, KeyTable
from rdbkit.aof._scan cimport Scanner, Verb
from rdbkit.kernels._span cimport Span, left_in
from rdbkit.protocol._headers cimport take_header
from rdbkit.protocol._slots cimport SLOT_COUNT


cpdef enum Action:
    NOTHING
    ADD  # The command creates a missing key, and destroys nothing.
    EDIT  # It writes over a part of the value.
    REPLACE
    SET  # This is REPLACE, with a deadline among the options.
    RENAME
    SHRINK  # The first key may end up empty, so it is forgotten. Any other key is added to.
    EXPIRE
    PERSIST
    DELETE
    FLUSH  # This action and the later ones change keys that the command does not name.
    FLUSH_ALL
    SWAP
    DROP_SLOTS


cdef enum:
    CELLS = 1024
    SERIES = 1024
    SERIES_SLOTS = 4 * SERIES
    STEPS = 64
    RECENT = 256


cdef enum Measure:  # The first three are the kinds of change.
    DELETED
    OVERWRITTEN
    RETYPED
    CREATED
    REPEATED  # These keys were written by the same command as the write before.
    WRITTEN
    MEASURES


cdef struct Cell:
    uint32_t count
    uint32_t peak  # This is the highest count of one tick.


cdef struct Series:
    uint64_t hash
    uint64_t tick, first_watched, last_watched
    uint32_t in_tick


cdef struct Recent:
    uint64_t hash
    uint64_t write
    bint is_new


@cython.final
cdef class Effect:
    cdef Action action
    cdef int kind
    cdef uint64_t hash
    cdef str name


@cython.final
cdef class Changes:
    cdef KeyTable table
    cdef object effect_of
    cdef Cell* cells
    cdef Series series[SERIES]
    cdef uint32_t index[SERIES_SLOTS]
    cdef Recent recent[RECENT]
    cdef uint64_t totals[MEASURES][CELLS]
    cdef uint64_t repeated_effects[CELLS]
    cdef uint64_t steps[MEASURES][STEPS]
    cdef uint64_t emptied_at[SLOT_COUNT]
    cdef list labels, watchers
    cdef int64_t origin_ms, time_ms, untimed_ms
    cdef uint64_t tick_commands, cell_ticks, step_ticks, tick, tick_end, writes, last_effect
    cdef size_t cell, step, part
    cdef bint is_counting

    cdef Effect effect_for(self, Verb verb)
    cdef void warm(self, uint64_t db, Span key) noexcept
    cdef int apply(self, Scanner scanner, Effect effect, size_t keys) except -1
    cdef void follow_clock(self, Scanner scanner) noexcept
    cdef void measure(self, Measure measure, uint64_t weight) noexcept
    cdef int write(self, Scanner scanner, Effect effect, int kind, size_t place, uint64_t hash) except -1
    cdef int delete(self, Scanner scanner, Effect effect, size_t place, uint64_t hash, size_t keys) except -1
    cdef void forget(self, Entry* entry, const uint8_t* key, size_t size) noexcept
    cdef int note(self, Scanner scanner, Effect effect, Measure change, size_t place) except -1
    cdef uint32_t* slot_for(self, uint64_t hash) noexcept
    cdef int sweep(self, Scanner scanner, Effect effect) except -1


cdef inline Span next_key(Scanner scanner) noexcept:
    """Guesses the next command's key, which is mostly its first argument. The span may be empty."""
    cdef Span rest = scanner.cursor.window
    cdef size_t size
    if take_header(&rest, b"*", &size) and take_header(&rest, b"$", &size) and size + 2 <= left_in(&rest):
        rest.at += size + 2
        if take_header(&rest, b"$", &size) and size <= left_in(&rest):
            return Span(rest.at, rest.at + size)
    return Span(rest.at, rest.at)
