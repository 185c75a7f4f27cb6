from libc.stdint cimport uint32_t

from server.core.lua._api cimport State

cdef enum:
    MOST_CAPTURES = 32

cdef struct Capture:
    const char* start
    const char* end  # This is NULL for `()`, which captures a position.

cdef struct Search:
    State state
    const char* start  # `start` and `end` delimit the subject.
    const char* end
    const char* pattern
    const char* found_at  # The fields from here on describe the last match.
    const char* found_end
    int count
    uint32_t unclosed  # Each capture has one bit.
    Capture captures[MOST_CAPTURES]

cdef bint find_next(Search* search, const char* at, bint is_anchored) noexcept nogil
