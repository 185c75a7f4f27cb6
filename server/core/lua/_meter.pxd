from libc.stddef cimport ptrdiff_t

from server.core.lua._api cimport State

cdef enum:
    CALL_STEPS = 500  # A call of a C function costs this much, since its work cannot be measured.

cdef ptrdiff_t steps_left

cdef void look(State state) noexcept nogil
cdef void look_if_due(State state) noexcept nogil


cdef inline void spend(State state, size_t steps) noexcept nogil:
    """A step is about the work on one byte. If the script must stop, this raises a Lua error."""
    global steps_left
    steps_left -= steps
    if steps_left < 0:
        look(state)
