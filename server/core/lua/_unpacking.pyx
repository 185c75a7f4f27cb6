"""Turns MessagePack into Lua values, for the library `cmsgpack`. Job queues pass their arguments this way."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from server.core.lua._api cimport State, aux, define, lua
from server.core.lua._meter cimport spend

cdef enum:
    MOST_NESTING = 512


cdef struct Input:
    State state
    const uint8_t* at
    size_t left


def install(size_t address):
    """Adds the functions to the `debug` library of the Lua state that has a thread at that address."""
    define(<State>address, "debug", "unpack", unpack)
    define(<State>address, "debug", "unpack_one", unpack_one)
    define(<State>address, "debug", "unpack_limit", unpack_limit)


cdef int unpack(State state) noexcept nogil:
    cdef Input source = input_of(state)
    return push_values(&source, source.left)


cdef int unpack_one(State state) noexcept nogil:
    return unpack_from(state, 1, aux.optinteger(state, 2, 0))


cdef int unpack_limit(State state) noexcept nogil:
    cdef Py_ssize_t most = aux.checkinteger(state, 2), offset = aux.optinteger(state, 3, 0)
    return unpack_from(state, most, offset) if most or offset else unpack(state)


cdef int unpack_from(State state, Py_ssize_t most, Py_ssize_t offset) noexcept nogil:
    """Returns the offset at which to go on, or -1 at the end, and then the values."""
    cdef Input source = input_of(state)
    cdef size_t size = source.left
    if most < 0 or offset < 0 or <size_t>offset > size:
        aux.error(state, "Invalid request to unpack with offset of %f.", <double>offset)
    take(&source, offset)
    cdef int count = push_values(&source, most)
    lua.pushinteger(state, <Py_ssize_t>(size - source.left) if source.left else -1)
    lua.insert(state, -1 - count)
    return 1 + count


cdef Input input_of(State state) noexcept nogil:
    cdef Input source
    source.state = state
    source.at = <const uint8_t*>aux.checklstring(state, 1, &source.left)
    return source


cdef int push_values(Input* source, size_t most) noexcept nogil:
    cdef size_t count = 0
    while source.left and count < most:
        push_value(source, 0)
        count += 1
    return count


cdef const uint8_t* take(Input* source, uint64_t size) noexcept nogil:
    if size > source.left:
        aux.error(source.state, "Missing bytes in input.")
    source.at += size
    source.left -= size
    return source.at - size


cdef uint64_t take_number(Input* source, int width) noexcept nogil:
    cdef const uint8_t* digits = take(source, width)
    cdef uint64_t number = 0
    cdef int index
    for index in range(width):
        number = number << 8 | digits[index]
    return number


cdef void push_value(Input* source, int depth) noexcept nogil:
    cdef State state = source.state
    cdef uint8_t tag = take(source, 1)[0]
    spend(state, 1)
    aux.checkstack(state, 3, "too many values to unpack")
    if tag < 0x80 or tag >= 0xE0:
        lua.pushnumber(state, tag if tag < 0x80 else tag - 256)
    elif tag < 0xA0:
        push_table(source, tag & 0x0F, tag < 0x90, depth)
    elif tag < 0xC0:
        push_string(source, tag & 0x1F)
    elif tag == 0xC0:
        lua.pushnil(state)
    elif tag == 0xC2 or tag == 0xC3:
        lua.pushboolean(state, tag == 0xC3)
    elif 0xC4 <= tag <= 0xC6 or 0xD9 <= tag <= 0xDB:
        push_string(source, take_number(source, 1 << (tag - (0xC4 if tag <= 0xC6 else 0xD9))))
    elif 0xCA <= tag <= 0xD3:
        lua.pushnumber(state, take_wide_number(source, tag))
    elif tag >= 0xDC:
        push_table(source, take_number(source, 2 << (tag & 1)), tag >= 0xDE, depth)
    else:
        aux.error(state, "Bad data format in input.")


cdef double take_wide_number(Input* source, uint8_t tag) noexcept nogil:
    cdef int width = 1 << (tag & 3)  # This holds for floats, and for integers with or without a sign.
    cdef uint64_t bits = take_number(source, width)
    cdef uint32_t single_bits = <uint32_t>bits
    cdef float single
    cdef double number
    if tag == 0xCA:
        memcpy(&single, &single_bits, 4)
        return single
    if tag == 0xCB:
        memcpy(&number, &bits, 8)
        return number
    if tag < 0xD0:
        return <int64_t>bits  # In Redis, 2**63 and above wrap around.
    return <int64_t>(bits << (64 - 8 * width)) >> (64 - 8 * width)


cdef void push_string(Input* source, uint64_t size) noexcept nogil:
    lua.pushlstring(source.state, <const char*>take(source, size), size)


cdef void push_table(Input* source, uint64_t count, bint has_keys, int depth) noexcept nogil:
    cdef uint64_t index
    if depth >= MOST_NESTING:
        aux.error(source.state, "Bad data format in input.")
    lua.createtable(source.state, 0, 0)
    for index in range(count):
        if has_keys:
            push_value(source, depth + 1)
        else:
            lua.pushnumber(source.state, index + 1)
        push_value(source, depth + 1)
        lua.rawset(source.state, -3)
