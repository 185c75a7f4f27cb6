"""Places each key name on a scale from 0 to 1. Users rely on a sample's staying the same in every release."""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memchr

cdef enum:
    SHORTEST_TOKEN = 8


cdef inline bint is_id(const uint8_t* segment, size_t size, bint follows_word) noexcept nogil:
    """An id is a number, a long token with digits, or a mail address. `v2` and Django's `:1:` are not."""
    cdef size_t digits = 0, others = 0, at
    for at in range(size):
        if 48 <= segment[at] <= 57:
            digits += 1
        elif segment[at] not in b".-":
            others += 1
    if digits and segment[size - 1] == b"}":
        return True
    if not follows_word:
        return False
    if (digits and not others) or (digits > 1 and size >= SHORTEST_TOKEN):
        return True
    return memchr(segment, b"@", size) != NULL


cdef inline size_t family_size(const uint8_t* key, size_t size) noexcept nogil:
    """Returns the length of the name up to the end of its first id, or else its whole length."""
    cdef bint has_colon = memchr(key, b":", size) != NULL, follows_word = False
    cdef size_t start = 0, at
    for at in range(size):
        if key[at] == b":" if has_colon else key[at] in b"/|._":
            if is_id(key + start, at - start, follows_word):
                return at
            follows_word |= at > start
            start = at + 1
    return size


cdef inline double sample_point(const uint8_t* key, size_t size) noexcept nogil:
    """This is FNV-1a without the braces of a hash tag, and then a mix that spreads neighbouring ids."""
    cdef uint64_t state = 0xCBF29CE484222325ULL
    cdef size_t at
    for at in range(family_size(key, size)):
        if key[at] not in b"{}":
            state = (state ^ key[at]) * 0x100000001B3ULL
    state = (state ^ state >> 33) * 0xFF51AFD7ED558CCDULL
    state = (state ^ state >> 33) * 0xC4CEB9FE1A85EC53ULL
    return <double>(state >> 11) / <double>(1ULL << 53)
