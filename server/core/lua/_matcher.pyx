"""Matches Lua 5.1's patterns, and tells the meter of every step, so that a match can be stopped.

A pattern ends at its first zero byte, and Lua puts one after every string. As in Lua, a malformed item is an
error only once a match reaches it.
"""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcmp

from server.core.lua._api cimport aux
from server.core.lua._meter cimport spend

import string

cdef enum:
    MOST_CHOICES = 5000  # Each choice takes a frame of the C stack.

# ESCAPES[x][byte] says whether `%x` matches the byte.
cdef uint8_t ESCAPES[256][256]


cdef int fill_escapes() except -1:
    classes = {
        "a": string.ascii_letters,
        "c": [*map(chr, range(32)), "\x7f"],
        "d": string.digits,
        "l": string.ascii_lowercase,
        "p": string.punctuation,
        "s": string.whitespace,
        "u": string.ascii_uppercase,
        "w": string.ascii_letters + string.digits,
        "x": string.hexdigits,
        "z": "\0",
    }
    for byte in range(256):
        ESCAPES[byte][byte] = True
    for letter, members in classes.items():
        for byte in range(256):
            ESCAPES[ord(letter)][byte] = chr(byte) in members
            ESCAPES[ord(letter.upper())][byte] = chr(byte) not in members
    return 0


fill_escapes()


cdef bint find_next(Search* search, const char* at, bint is_anchored) noexcept nogil:
    """Returns whether the pattern matches at `at` or, unless it is anchored, later."""
    while at <= search.end:
        if matches(search, at, search.pattern, 0, 0, 0):
            search.found_at = at
            return True
        if is_anchored:
            break
        at += 1
    return False


cdef bint matches(
    Search* search, const char* at, const char* item, int count, uint32_t unclosed, int choices
) noexcept nogil:
    """The capture state is passed by value, so backtracking has nothing to undo."""
    cdef const char* after
    cdef const char* least
    cdef char suffix
    cdef int index
    if choices > MOST_CHOICES:
        aux.error(search.state, "pattern too complex")
    while item[0] and not (item[0] == b"$" and not item[1] and at == search.end):
        spend(search.state, 1)
        if item[0] == b"(":
            if count == MOST_CAPTURES:
                aux.error(search.state, "too many captures")
            search.captures[count] = Capture(at, NULL)
            if item[1] == b")":
                item += 1
            else:
                unclosed |= 1U << count
            item, count = item + 1, count + 1
            continue
        if item[0] == b")":
            if not unclosed:
                aux.error(search.state, "invalid pattern capture")
            index = count - 1
            while not unclosed >> index:
                index -= 1
            search.captures[index].end = at
            item, unclosed = item + 1, unclosed ^ 1U << index
            continue
        if item[0] == b"$" and not item[1]:
            return False
        if item[0] == b"%" and (item[1] == b"b" or item[1] == b"f" or b"0" <= item[1] <= b"9"):
            if item[1] == b"b":
                at, item = past_balanced(search, at, item + 2), item + 4
            elif item[1] == b"f":
                after = past_frontier(search, item + 2)
                at, item = at if is_frontier(search, at, item + 2, after) else NULL, after
            else:
                at, item = past_repetition(search, at, item[1] - ord("1"), count, unclosed), item + 2
            if at == NULL:
                return False
            continue

        after = past_class(search, item)
        suffix = after[0]
        if suffix == b"-":
            while not matches(search, at, after + 1, count, unclosed, choices + 1):
                if not takes(search, at, item, after):
                    return False
                at += 1
            return True
        if suffix != b"*" and suffix != b"+" and suffix != b"?":
            if not takes(search, at, item, after):
                return False
            at, item = at + 1, after
            continue
        least = at + (suffix == b"+")
        if suffix == b"?":
            at += takes(search, at, item, after)
        else:
            while takes(search, at, item, after):
                spend(search.state, 1)
                at += 1
        if at < least:
            return False
        while at > least:
            if matches(search, at, after + 1, count, unclosed, choices + 1):
                return True
            at -= 1
        item = after + 1
    search.found_end, search.count, search.unclosed = at, count, unclosed
    return True


cdef inline const char* past_class(Search* search, const char* item) noexcept nogil:
    """A class matches one byte. It is a literal, a dot, an escape or a set."""
    if item[0] == b"[":
        return past_set(search, item)
    if item[0] != b"%":
        return item + 1
    if not item[1]:
        aux.error(search.state, "malformed pattern (ends with '%%')")
    return item + 2


cdef const char* past_set(Search* search, const char* item) noexcept nogil:
    cdef const char* first = item + 1 + (item[1] == b"^")
    cdef const char* at = first
    while at == first or at[0] != b"]":
        if not at[0]:
            aux.error(search.state, "malformed pattern (missing ']')")
        at += 2 if at[0] == b"%" and at[1] else 1
    spend(search.state, at - item)
    return at + 1


cdef inline bint takes(Search* search, const char* at, const char* item, const char* after) noexcept nogil:
    if at == search.end:
        return False
    if item[0] == b"%":
        return ESCAPES[<uint8_t>item[1]][<uint8_t>at[0]]
    if item[0] == b"[":
        spend(search.state, after - item)
        return is_in_set(at[0], <const uint8_t*>item + 1, <const uint8_t*>after - 1)
    return item[0] == b"." or item[0] == at[0]


cdef inline bint is_in_set(uint8_t byte, const uint8_t* member, const uint8_t* end) noexcept nogil:
    cdef bint is_negated = member[0] == b"^", is_listed = False
    member += is_negated
    while member < end and not is_listed:
        if member[0] == b"%":
            is_listed, member = ESCAPES[member[1]][byte], member + 2
        elif end - member > 2 and member[1] == b"-":
            is_listed, member = member[0] <= byte <= member[2], member + 3
        else:
            is_listed, member = member[0] == byte, member + 1
    return is_listed != is_negated


cdef const char* past_frontier(Search* search, const char* item) noexcept nogil:
    if item[0] != b"[":
        aux.error(search.state, "missing '[' after '%%f' in pattern")
    return past_set(search, item)


cdef bint is_frontier(Search* search, const char* at, const char* item, const char* after) noexcept nogil:
    """Both ends of the subject count as zero bytes."""
    cdef const uint8_t* members = <const uint8_t*>item + 1
    cdef const uint8_t* end = <const uint8_t*>after - 1
    return is_in_set(at[0], members, end) and not is_in_set(0 if at == search.start else at[-1], members, end)


cdef const char* past_balanced(Search* search, const char* at, const char* pair) noexcept nogil:
    cdef size_t depth = 1
    if not pair[0] or not pair[1]:
        aux.error(search.state, "unbalanced pattern")
    if at == search.end or at[0] != pair[0]:
        return NULL
    while depth:
        spend(search.state, 1)
        at += 1
        if at == search.end:
            return NULL
        if at[0] == pair[1]:
            depth -= 1
        elif at[0] == pair[0]:
            depth += 1
    return at + 1


cdef const char* past_repetition(
    Search* search, const char* at, int index, int count, uint32_t unclosed
) noexcept nogil:
    """Matches a back-reference to an earlier capture. A position capture never matches."""
    if not 0 <= index < count or unclosed >> index & 1:
        aux.error(search.state, "invalid capture index")
    cdef Capture earlier = search.captures[index]
    if earlier.end == NULL or earlier.end - earlier.start > search.end - at:
        return NULL
    cdef size_t size = earlier.end - earlier.start
    spend(search.state, size)
    if memcmp(earlier.start, at, size):
        return NULL
    return at + size
