"""Replaces the slow functions of Lua's `table` library with versions that can be stopped.

A table of thirty entries can have a length of a billion, so the memory limit does not bound their work.
"""

from libc.stdint cimport int64_t

from server.core.lua._api cimport FIRST_UPVALUE, STRING, TABLE, State, Text, aux, define, lua
from server.core.lua._meter cimport CALL_STEPS, spend

cdef enum:
    ENTRY_STEPS = 8
    QUICK_SORT_STEPS = 20000  # This is for all entries together. The worst order takes about its square.


def install(size_t address):
    """`address` is that of a thread of the Lua state."""
    cdef State state = <State>address
    define(state, "table", "concat", concat)
    define(state, "table", "foreach", visit)
    define(state, "table", "foreachi", visit)
    define(state, "table", "insert", insert)
    define(state, "table", "remove", remove)
    define(state, "table", "sort", sort)


cdef int concat(State state) noexcept nogil:
    cdef Text out
    cdef size_t size, separator_size
    cdef const char* separator = aux.optlstring(state, 2, "", &separator_size)
    cdef int length = length_of_table(state)
    cdef int64_t index, first = <int>aux.optinteger(state, 3, 1), last = <int>aux.optinteger(state, 4, length)
    aux.buffinit(state, &out)
    for index in range(first, last + 1):
        if index > first:
            aux.addlstring(&out, separator, separator_size)
        lua.rawgeti(state, 1, index)
        if lua.tolstring(state, -1, &size) == NULL:
            aux.error(
                state,
                "invalid value (%s) at index %d in table for 'concat'",
                lua.type_name(state, lua.type(state, -1)),
                <int>index,
            )
        aux.addvalue(&out)
        spend(state, ENTRY_STEPS + size + separator_size)
    aux.pushresult(&out)
    return 1


cdef int insert(State state) noexcept nogil:
    cdef int64_t index, end = <int64_t>length_of_table(state) + 1, place = end
    if lua.gettop(state) == 3:
        place = <int>aux.checkinteger(state, 2)
    elif lua.gettop(state) != 2:
        aux.error(state, "wrong number of arguments to 'insert'")
    for index in range(end, place, -1):
        move(state, index - 1, index)
    lua.rawseti(state, 1, place)
    return 0


cdef int remove(State state) noexcept nogil:
    cdef int index, last = length_of_table(state), place = <int>aux.optinteger(state, 2, last)
    if not 1 <= place <= last:
        return 0
    lua.rawgeti(state, 1, place)
    for index in range(place, last):
        move(state, index + 1, index)
    lua.pushnil(state)
    lua.rawseti(state, 1, last)
    return 1


cdef int sort(State state) noexcept nogil:
    """Calls Lua's own sort, so that equal entries end up in the same order as in Redis."""
    if lua.type(state, 2) > 0 or is_quick_to_sort(state):
        return visit(state)
    lua.settop(state, 1)
    lua.pushcclosure(state, is_less, 0)
    return lua.tocfunction(state, FIRST_UPVALUE)(state)


cdef int visit(State state) noexcept nogil:
    """Runs the original function. A C callback is wrapped, since it would escape the meter."""
    if lua.iscfunction(state, 2):
        lua.settop(state, 2)
        lua.pushcclosure(state, call_metered, 1)
    return lua.tocfunction(state, FIRST_UPVALUE)(state)


cdef int call_metered(State state) noexcept nogil:
    spend(state, CALL_STEPS + steps_for(state, 1) + steps_for(state, 2))
    lua.pushvalue(state, FIRST_UPVALUE)
    lua.insert(state, 1)
    lua.call(state, 2, 1)
    return 1


cdef int is_less(State state) noexcept nogil:
    spend(state, steps_for(state, 1))
    lua.pushboolean(state, lua.lessthan(state, 1, 2))
    return 1


cdef bint is_quick_to_sort(State state) noexcept nogil:
    cdef size_t steps = 0
    cdef int index
    for index in range(length_of_table(state)):
        lua.rawgeti(state, 1, index + 1)
        steps += steps_for(state, -1)
        lua.settop(state, -2)
        if steps > QUICK_SORT_STEPS:
            return False
    return True


cdef inline size_t steps_for(State state, int place) noexcept nogil:
    return ENTRY_STEPS + (lua.objlen(state, place) // 8 if lua.type(state, place) == STRING else 0)


cdef inline int length_of_table(State state) noexcept nogil:
    aux.checktype(state, 1, TABLE)
    return <int>lua.objlen(state, 1)


cdef inline void move(State state, int source, int destination) noexcept nogil:
    spend(state, ENTRY_STEPS)
    lua.rawgeti(state, 1, source)
    lua.rawseti(state, 1, destination)
