"""Counts a script's work, in Lua and in our library functions, and often checks whether it must stop."""

from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from server.core.lua._api cimport REGISTRY, State, define, lua

cdef enum:
    STEPS_BETWEEN_LOOKS = 50000
    HOOK_INSTRUCTIONS = 100
    INSTRUCTION_STEPS = 20
    MICROSECONDS_BETWEEN_LOOKS = 2000
    COUNT_MASK = 8

cdef const char* QUESTION = "rdbserver.question"
cdef int64_t looked_at = 0


def install(size_t address):
    """Adds `debug.watch` to the Lua state that has a thread at that address."""
    define(<State>address, "debug", "watch", watch)


cdef int watch(State state) noexcept nogil:
    """Makes this coroutine call the argument regularly. The argument can stop it with an error."""
    lua.setfield(state, REGISTRY, QUESTION)
    lua.sethook(state, on_instructions, COUNT_MASK, HOOK_INSTRUCTIONS)
    return 0


cdef void look(State state) noexcept nogil:
    global steps_left, looked_at
    steps_left, looked_at = STEPS_BETWEEN_LOOKS, microseconds()
    lua.getfield(state, REGISTRY, QUESTION)
    lua.call(state, 0, 0)


cdef void on_instructions(State state, void* _) noexcept nogil:
    """Also checks the clock, since one instruction can copy or compare a huge string."""
    global steps_left
    steps_left -= HOOK_INSTRUCTIONS * INSTRUCTION_STEPS
    look_if_due(state)


cdef void look_if_due(State state) noexcept nogil:
    if steps_left < 0 or microseconds() - looked_at > MICROSECONDS_BETWEEN_LOOKS:
        look(state)


cdef int64_t microseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1000000 + now.tv_nsec // 1000
