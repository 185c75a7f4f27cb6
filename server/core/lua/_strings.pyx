"""Replaces the slow functions of Lua's `string` library with versions that can be stopped."""

from libc.stddef cimport ptrdiff_t
from libc.string cimport memchr, memcmp, strcspn

from server.core.lua._api cimport (
    FIRST_UPVALUE,
    FUNCTION,
    NUMBER,
    STRING,
    TABLE,
    State,
    Text,
    aux,
    define,
    lua,
)
from server.core.lua._matcher cimport Capture, Search, find_next
from server.core.lua._meter cimport CALL_STEPS, spend

cdef enum:
    SUBJECT = 1
    PATTERN = 2
    REPLACEMENT = 3


def install(size_t address):
    """`address` is that of a thread of the Lua state."""
    cdef State state = <State>address
    define(state, "string", "find", find)
    define(state, "string", "match", match)
    define(state, "string", "gmatch", gmatch)
    define(state, "string", "gfind", gmatch)
    define(state, "string", "gsub", gsub)
    define(state, "string", "rep", rep)


cdef int find(State state) noexcept nogil:
    cdef Search search
    cdef size_t size = prepare(&search, state, SUBJECT, PATTERN)
    cdef const char* at = starting_place(&search)
    cdef bint is_found
    if lua.toboolean(state, 4) or not search.pattern[strcspn(search.pattern, "$%(*+-.?[^")]:
        is_found = find_text(&search, at, size)
    else:
        is_found = find_next(&search, at, take_anchor(&search))
    if not is_found:
        lua.pushnil(state)
        return 1
    lua.pushinteger(state, search.found_at - search.start + 1)
    lua.pushinteger(state, search.found_end - search.start)
    return 2 + push_captures(&search) if search.count else 2


cdef int match(State state) noexcept nogil:
    cdef Search search
    prepare(&search, state, SUBJECT, PATTERN)
    if find_next(&search, starting_place(&search), take_anchor(&search)):
        return push_captures(&search)
    lua.pushnil(state)
    return 1


cdef int gmatch(State state) noexcept nogil:
    cdef Search search
    prepare(&search, state, SUBJECT, PATTERN)
    lua.settop(state, PATTERN)
    lua.pushinteger(state, 0)
    lua.pushcclosure(state, next_match, 3)
    return 1


cdef int next_match(State state) noexcept nogil:
    """The upvalues are the subject, the pattern, and the offset to continue from."""
    cdef Search search
    prepare(&search, state, FIRST_UPVALUE, FIRST_UPVALUE - 1)
    if not find_next(&search, search.start + lua.tointeger(state, FIRST_UPVALUE - 2), False):
        return 0
    lua.pushinteger(state, past_match(&search) - search.start)
    lua.replace(state, FIRST_UPVALUE - 2)
    return push_captures(&search)


cdef int gsub(State state) noexcept nogil:
    cdef Search search
    cdef Text out
    prepare(&search, state, SUBJECT, PATTERN)
    cdef int most = <int>aux.optinteger(state, 4, search.end - search.start + 1)
    cdef int kind = lua.type(state, REPLACEMENT), count = 0
    cdef bint is_anchored = take_anchor(&search)
    cdef const char* at = search.start
    cdef const char* copied = search.start
    if kind not in (NUMBER, STRING, TABLE, FUNCTION):
        aux.argerror(state, REPLACEMENT, "string/function/table expected")
    aux.buffinit(state, &out)
    while count < most and not (count and is_anchored) and find_next(&search, at, is_anchored):
        aux.addlstring(&out, copied, search.found_at - copied)
        if kind == TABLE or kind == FUNCTION:
            add_answer(&search, &out, kind)
        else:
            add_template(&search, &out)
        at, copied, count = past_match(&search), search.found_end, count + 1
    aux.addlstring(&out, copied, search.end - copied)
    aux.pushresult(&out)
    lua.pushinteger(state, count)
    return 2


cdef int rep(State state) noexcept nogil:
    cdef Text out
    cdef size_t size
    cdef const char* piece = aux.checklstring(state, 1, &size)
    cdef int times = <int>aux.checkinteger(state, 2)
    aux.buffinit(state, &out)
    while size and times > 0:
        spend(state, size)
        aux.addlstring(&out, piece, size)
        times -= 1
    aux.pushresult(&out)
    return 1


cdef inline size_t prepare(Search* search, State state, int subject, int pattern) noexcept nogil:
    """Returns the size of the pattern."""
    cdef size_t size
    search.state, search.start = state, aux.checklstring(state, subject, &size)
    search.end = search.start + size
    search.pattern = aux.checklstring(state, pattern, &size)
    return size


cdef inline bint take_anchor(Search* search) noexcept nogil:
    cdef bint is_anchored = search.pattern[0] == b"^"
    search.pattern += is_anchored
    return is_anchored


cdef inline const char* starting_place(Search* search) noexcept nogil:
    cdef ptrdiff_t given = aux.optinteger(search.state, 3, 1), size = search.end - search.start
    return search.start + (max(size + given, 0) if given < 0 else min(max(given - 1, 0), size))


cdef inline const char* past_match(Search* search) noexcept nogil:
    return search.found_end + (search.found_end == search.found_at)


cdef bint find_text(Search* search, const char* at, size_t size) noexcept nogil:
    while size <= <size_t>(search.end - at):
        if size:
            at = <const char*>memchr(at, search.pattern[0], search.end - at - size + 1)
            if at == NULL:
                break
        if not memcmp(at, search.pattern, size):
            search.found_at, search.found_end, search.count = at, at + size, 0
            return True
        spend(search.state, 1 + size // 16)
        at += 1
    return False


cdef int push_captures(Search* search) noexcept nogil:
    cdef int index, count = max(search.count, 1)
    aux.checkstack(search.state, count + 1, "too many captures")  # The meter needs one more slot.
    for index in range(count):
        push_capture(search, index)
    return count


cdef void push_capture(Search* search, int index) noexcept nogil:
    """In a pattern without captures, the whole match is the first."""
    cdef Capture capture = Capture(search.found_at, search.found_end)
    if index < search.count:
        if search.unclosed >> index & 1:
            aux.error(search.state, "unfinished capture")
        capture = search.captures[index]
    elif index:
        aux.error(search.state, "invalid capture index")
    if capture.end == NULL:
        lua.pushinteger(search.state, capture.start - search.start + 1)
    else:
        spend(search.state, capture.end - capture.start)
        lua.pushlstring(search.state, capture.start, capture.end - capture.start)


cdef void add_template(Search* search, Text* out) noexcept nogil:
    """As in Lua, a `%` at the end of the template escapes the terminating zero byte."""
    cdef size_t size
    cdef const char* at = lua.tolstring(search.state, REPLACEMENT, &size)
    cdef const char* end = at + size
    cdef const char* escape
    while at < end:
        escape = <const char*>memchr(at, b"%", end - at)
        size = (end if escape == NULL else escape) - at
        spend(search.state, 1 + size)
        aux.addlstring(out, at, size)
        if escape == NULL:
            return
        if escape[1] == b"0":
            spend(search.state, search.found_end - search.found_at)
            aux.addlstring(out, search.found_at, search.found_end - search.found_at)
        elif b"1" <= escape[1] <= b"9":
            push_capture(search, escape[1] - ord("1"))
            aux.addvalue(out)
        else:
            aux.addlstring(out, escape + 1, 1)
        at = escape + 2


cdef void add_answer(Search* search, Text* out, int kind) noexcept nogil:
    """Appends the replacement that the table or the function gives for the match."""
    cdef State state = search.state
    spend(state, CALL_STEPS)
    if kind == TABLE:
        push_capture(search, 0)
        lua.gettable(state, REPLACEMENT)
    else:
        lua.pushvalue(state, REPLACEMENT)
        lua.call(state, push_captures(search), 1)
    if lua.isstring(state, -1):
        aux.addvalue(out)
    elif lua.toboolean(state, -1):
        aux.error(state, "invalid replacement value (a %s)", lua.type_name(state, lua.type(state, -1)))
    else:
        lua.settop(state, -2)
        aux.addlstring(out, search.found_at, search.found_end - search.found_at)
