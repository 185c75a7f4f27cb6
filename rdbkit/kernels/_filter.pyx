"""Selects keys by database, name, type and Redis glob pattern."""

from libc.stdint cimport INT64_MAX, int64_t

from rdbkit.kernels._buffer cimport put_little
from rdbkit.kernels._fingerprints cimport fingerprint
from rdbkit.kernels._sampling cimport sample_point
from rdbkit.kernels._span cimport Span, count_of, left_in, little64, only_bytes, span_at

from rdbkit.errors import BadArgument, Unsupported
from rdbkit.values import TYPE_NAMES

cdef enum:
    SPARE_STEPS = 5000000
    STEPS_A_BYTE = 32


cdef inline size_t match_class(
    const uint8_t* pattern, size_t size, uint8_t byte, int64_t* budget
) noexcept nogil:
    """Matches `[...]` and returns the pattern bytes used, or 0. An unclosed class runs to the end."""
    cdef bint negated = size > 1 and pattern[1] == b"^", found = False
    cdef size_t at = 1 + negated
    while at < size and pattern[at] != b"]":
        if pattern[at] == b"\\" and at + 1 < size:
            found |= pattern[at + 1] == byte
            at += 2
        elif at + 2 < size and pattern[at + 1] == b"-":
            found |= min(pattern[at], pattern[at + 2]) <= byte <= max(pattern[at], pattern[at + 2])
            at += 3
        else:
            found |= pattern[at] == byte
            at += 1
    budget[0] -= at
    return min(at + 1, size) if found != negated else 0


cdef inline size_t match_one(
    const uint8_t* pattern, size_t size, uint8_t byte, int64_t* budget
) noexcept nogil:
    if pattern[0] == b"[":
        return match_class(pattern, size, byte, budget)
    if pattern[0] == b"\\" and size > 1:
        return 2 if pattern[1] == byte else 0
    return pattern[0] == b"?" or pattern[0] == byte


cdef bint matches(Span glob, const uint8_t* text, size_t size, int64_t* budget) noexcept nogil:
    """Matches a glob pattern, in time that is at most the product of the two sizes.

    Only the latest star is ever retried. Each step is taken from `budget`, and the match fails when the
    budget runs out.
    """
    cdef const uint8_t* pattern = glob.at
    cdef size_t pattern_size = left_in(&glob), p = 0, t = 0, after_star = 0, retry = 0, used
    while t < size:
        budget[0] -= 1
        if budget[0] < 0:
            return False
        if p < pattern_size and pattern[p] == b"*":
            p += 1
            if p == pattern_size:
                return True
            after_star, retry = p, t
            continue
        used = match_one(pattern + p, pattern_size - p, text[t], budget) if p < pattern_size else 0
        if used:
            p += used
            t += 1
        elif after_star:
            retry += 1
            p, t = after_star, retry
        else:
            return False
    while p < pattern_size and pattern[p] == b"*":
        p += 1
        budget[0] -= 1
    return p == pattern_size


cdef Py_ssize_t first_match(tuple globs, const uint8_t* key, size_t size) noexcept nogil:
    """Returns the index of the first glob that matches, or -1."""
    cdef int64_t budget = INT64_MAX
    cdef Py_ssize_t index
    for index in range(count_of(globs)):
        if matches(span_at(globs, index), key, size, &budget):
            return index
    return -1


def glob_filter(bytes pattern not None, texts):
    """Returns the texts that match.

    The work is limited, so that one client's pattern cannot stall a server.
    """
    cdef int64_t budget = SPARE_STEPS
    cdef list found = []
    cdef bytes text
    cdef const uint8_t* glob = pattern
    for text in texts:
        budget += STEPS_A_BYTE * (len(text) + 1)
        if matches(Span(glob, glob + len(pattern)), text, len(text), &budget):
            found.append(text)
        if budget < 0:
            raise Unsupported("the pattern takes too long to match")
    return found


cdef inline uint64_t mark_of(const uint8_t* key, size_t size) noexcept nogil:
    return 1ULL << (10 * size + (key[size - 1] if size else 0)) % 64


cdef FingerprintSet set_of(keys):
    """Unlike a set of Python's, this one can be searched without the GIL."""
    cdef FingerprintSet found = FingerprintSet()
    for key in keys:
        found.add(0, key)
    return found


cdef class KeyFilter:
    """A key must match one value of every argument that is given, and nothing that is excluded.

    An empty `keys` is not given, but an empty `listed` selects nothing. `sample` is a fraction of the keys.
    """

    def __init__(
        self, *, dbs=(), keys=(), match=(), exclude=(), types=(), listed=None, excluded_keys=(), sample=None
    ):
        cdef bytes key
        if sample is not None and not 0 < sample <= 1:
            raise BadArgument("a sample must be above 0% and at most 100%")
        self.dbs = frozenset(dbs)
        self.db_numbers = Buffer()
        for db in self.dbs:
            put_little(self.db_numbers, db if 0 <= db <= INT64_MAX else INT64_MAX, 8)
        keys = frozenset(keys) or None
        if listed is not None:
            keys = listed if keys is None else keys.intersection(listed)
        if keys is not None:
            self.keys = set_of(keys := list(keys))
            for key in keys:
                self.key_marks |= mark_of(key, len(key))
        self.patterns, self.exclusions = only_bytes(match), only_bytes(exclude)
        self.excluded_keys = set_of(excluded_keys) if (excluded_keys := list(excluded_keys)) else None
        self.sample = sample or 0
        self.type_mask = sum({1 << TYPE_NAMES.index(name) for name in types})
        self.narrows = bool(self.dbs or self.keys is not None or self.patterns or self.type_mask or sample)

    def __bool__(self):
        return self.narrows or bool(self.exclusions) or self.excluded_keys is not None

    def with_keys(self, keys):
        """Returns the filter for just those of its keys."""
        cdef KeyFilter narrower = KeyFilter(dbs=self.dbs, keys=keys)
        narrower.type_mask = self.type_mask
        return narrower

    def has_name(self, uint64_t db, bytes key not None):
        return bool(self.admits_db(db) and self.admits_name(key, len(key)))

    def has_type(self, str name):
        """Any name that is not a built-in type's is a module's."""
        kind = TYPE_NAMES.index(name if name in TYPE_NAMES else "module")
        return not self.type_mask or bool(self.type_mask & 1 << kind)

    cdef int admits(self, uint64_t db, int kind, const uint8_t* key, size_t size) except -1 nogil:
        if self.type_mask and not self.type_mask >> kind & 1:
            return False
        return self.admits_db(db) and self.admits_name(key, size)

    cdef int admits_db(self, uint64_t db) except -1 nogil:
        cdef size_t index
        for index in range(self.db_numbers.size // 8):
            if little64(self.db_numbers.data + 8 * index) == db:
                return True
        return not self.db_numbers.size

    cdef int admits_name(self, const uint8_t* key, size_t size) except -1 nogil:
        if self.keys is not None:
            if not (self.key_marks & mark_of(key, size) and self.keys.has(fingerprint(key, size, 0))):
                return False
        if self.sample and sample_point(key, size) >= self.sample:
            return False
        if self.excluded_keys is not None and self.excluded_keys.has(fingerprint(key, size, 0)):
            return False
        if count_of(self.patterns) and first_match(self.patterns, key, size) < 0:
            return False
        return first_match(self.exclusions, key, size) < 0
