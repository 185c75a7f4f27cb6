"""Converts a script's result to a reply, by Redis's rules. _calls.pyx converts the other way.

Nothing here allocates in Lua while Python objects are owned, so no Lua error can jump past them.
"""

from libc.stdint cimport INT64_MIN, int64_t
from libc.string cimport memcmp

from server.core.lua._api cimport BOOLEAN, FIRST_UPVALUE, GLOBALS, NIL, NUMBER, STRING, TABLE, State, aux, lua

from server.core import replies
from server.core.lua import values

cdef enum:
    SLOTS_A_LEVEL = 6

cdef int MAX_DEPTH = values.MAX_DEPTH
cdef int64_t NODE_BYTES = values.NODE_BYTES


cdef class Result:
    """This object must live for as long as scripts run in the Lua state."""

    cdef public int64_t bytes_left  # A small table can expand to a huge tree by holding another table twice.
    cdef public bint resp3
    cdef State state
    cdef object reply, error

    def install(self, size_t address):
        """Adds `debug.give` to the Lua state that has a thread at that address."""
        cdef State state = <State>address
        lua.getfield(state, GLOBALS, "debug")
        lua.pushlightuserdata(state, <void*>self)
        lua.pushcclosure(state, give, 1)
        lua.setfield(state, -2, "give")
        lua.settop(state, -2)

    def take(self):
        """Returns the reply that was given last, or raises what its conversion raised."""
        reply, self.reply = self.reply, None
        try:
            if self.error is not None:
                raise self.error
        finally:
            self.error = None
        return reply

    cdef void keep(self, State state) noexcept:
        self.state = state
        try:
            self.reply = self.converted(1, 0)
        except BaseException as error:
            self.error = error.with_traceback(None)

    cdef int spend(self, size_t size) except -1:
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise values.ScriptError("not enough memory")
        return 0

    cdef object converted(self, int index, int depth):
        """`index` is absolute. The script's own choice of protocol only changes what booleans become."""
        cdef int kind = lua.type(self.state, index), top = lua.gettop(self.state)
        cdef double number
        self.spend(NODE_BYTES)
        if kind == STRING:
            return self.text_at(index)
        if kind == NUMBER:
            number = lua.tonumber(self.state, index)
            return <int64_t>number if -2.0 ** 63 <= number < 2.0 ** 63 else INT64_MIN
        if kind == BOOLEAN:
            is_true = lua.toboolean(self.state, index)
            return replies.Truth(is_true) if self.resp3 else 1 if is_true else None
        if kind != TABLE:
            return None
        if depth >= MAX_DEPTH:
            return replies.ReplyError("reached lua stack limit")
        reply = self.special(index, depth + 1) if self.has_names(index) else None
        lua.settop(self.state, top)
        return self.array(index, depth + 1) if reply is None else reply

    cdef bytes text_at(self, int index):
        cdef size_t size
        cdef const char* text = lua.tolstring(self.state, index, &size)
        self.spend(size)
        return text[:size]

    cdef list array(self, int table, int depth):
        cdef list items = []
        while True:
            lua.rawgeti(self.state, table, len(items) + 1)
            if lua.type(self.state, -1) == NIL:
                lua.settop(self.state, -2)
                return items
            items.append(self.converted(lua.gettop(self.state), depth))
            lua.settop(self.state, -2)

    cdef object special(self, int table, int depth):
        """Returns None unless a field of the table makes it another kind of reply than an array."""
        if self.push_field(table, b"err", STRING):
            return replies.ReplyError.of_line(self.text_at(-1))
        if self.push_field(table, b"ok", STRING):
            return replies.Status(self.text_at(-1))
        if self.push_field(table, b"big_number", STRING):
            return replies.BigNumber(self.text_at(-1))
        if self.push_field(table, b"double", NUMBER):
            return lua.tonumber(self.state, -1)
        if self.push_field(table, b"verbatim_string", TABLE):
            if self.push_field(lua.gettop(self.state), b"string", STRING):
                return replies.Verbatim(self.text_at(-1))
            lua.settop(self.state, -3)
        if self.push_field(table, b"map", TABLE):
            pairs = self.entries(lua.gettop(self.state), depth, True)
            if any([isinstance(name, (list, dict)) for name, _ in pairs]):
                raise values.ScriptError("a table cannot be the key of a map")
            return dict(pairs)
        if self.push_field(table, b"set", TABLE):
            return replies.Members(self.entries(lua.gettop(self.state), depth, False))
        return None

    cdef list entries(self, int table, int depth, bint with_values):
        cdef list found = []
        lua.pushnil(self.state)
        while lua.next(self.state, table):
            name = self.converted(table + 1, depth)
            found.append((name, self.converted(table + 2, depth)) if with_values else name)
            lua.settop(self.state, -2)
        return found

    cdef bint has_names(self, int table) except -1:
        lua.pushnil(self.state)
        while lua.next(self.state, table):
            self.spend(1)
            lua.settop(self.state, -2)
            if lua.type(self.state, -1) == STRING:
                lua.settop(self.state, -2)
                return True
        return False

    cdef bint push_field(self, int table, bytes name, int kind) except -1:
        """Pushes the name and the value if that is of this kind. It searches, since a new name allocates."""
        cdef const char* text
        cdef size_t size
        lua.pushnil(self.state)
        while lua.next(self.state, table):
            self.spend(1)
            if lua.type(self.state, -2) == STRING and lua.type(self.state, -1) == kind:
                text = lua.tolstring(self.state, -2, &size)
                if size == <size_t>len(name) and memcmp(text, <const char*>name, size) == 0:
                    return True
            lua.settop(self.state, -2)
        return False


cdef int give(State state) noexcept nogil:
    lua.settop(state, 1)
    aux.checkstack(state, SLOTS_A_LEVEL * (MAX_DEPTH + 1) if lua.type(state, 1) == TABLE else 0, "no room")
    with gil:
        (<Result>lua.touserdata(state, FIRST_UPVALUE)).keep(state)
    return 0
