"""Turns a key's name into a glob such as `user:*:profile`, by putting a star for each ID in it.

The result depends on the name alone, so it is the same in every dump and on every shard.
"""

cimport cython
from libc.string cimport memcmp, memcpy

from rdbkit.kernels._filter cimport first_match
from rdbkit.kernels._fingerprints cimport quick_hash
from rdbkit.kernels._span cimport Span, count_of, left_in, little64, only_bytes, span_at
from rdbkit.kernels._text cimport BASE64, spelling_of

from rdbkit.errors import BadArgument

cdef enum:
    ENDS_WORD = SEPARATOR | JOINER
    UUID_BYTES = 36
    DJANGO_BYTES = 29

cdef uint64_t ONES = 0x0101010101010101ULL, MIXER = 0x9E3779B97F4A7C15ULL

# Django puts nothing between this and a session's ID.
cdef const char* DJANGO_SESSION = "django.contrib.sessions.cache"

USUAL_SEPARATORS = b":/|"
USUAL_JOINERS = b" !\"#$%&'()+,-.;<=>^_`{}~"
GLOB_SIGNS = b"*?[\\"


def class_of(bytes byte):
    if byte.isdigit():
        return DIGIT
    if byte.isalpha():
        return (UPPER if byte.isupper() else LOWER) | (0 if byte in b"abcdefABCDEF" else NOT_HEX)
    if not byte.isascii():
        return NOT_HEX | NOT_ASCII
    if byte < b" " or byte == b"\x7f":
        return NOT_HEX | CONTROL
    return NOT_HEX | (AT_SIGN if byte == b"@" else GLOB_SIGN if byte in GLOB_SIGNS else 0)


cdef uint16_t CLASSES[256]
CLASSES[:] = [class_of(bytes([code])) for code in range(256)]


cdef inline uint64_t outline_at(const uint8_t* key, size_t size, size_t offset) noexcept nogil:
    """Loads eight bytes from the offset, or else the last eight, with 0 for each digit."""
    cdef uint64_t word = little64(key + min(offset, size - 8)), values = word ^ ONES * 0x30
    cdef uint64_t digits = ~(((values & ONES * 0x7F) + ONES * 0x76) | values) >> 7 & ONES
    return word & ~(digits * 0x0F)


@cython.final
cdef class PrefixRules:
    """Each byte of `separators` divides names, in place of the usual punctuation.

    A key that matches one of `globs` has the first such glob as its pattern.
    """

    def __init__(self, *, bytes separators not None=b"", globs=()):
        for code in separators:
            if CLASSES[code] & (DIGIT | UPPER | LOWER | NOT_ASCII | GLOB_SIGN):
                raise BadArgument("a separator must be ASCII, and no letter, digit or one of *?[\\")
        self.separators, self.joiners = separators or USUAL_SEPARATORS, b"" if separators else USUAL_JOINERS
        self.globs = only_bytes(globs)
        memcpy(self.classes, CLASSES, sizeof(CLASSES))
        for code in self.joiners:
            self.classes[code] = JOINER
        for code in self.separators:
            self.classes[code] = SEPARATOR

    def __bool__(self):
        """Says whether the rules differ from the usual ones."""
        return bool(self.globs) or not self.joiners

    def pattern_of(self, bytes key not None):
        self.apply(key, len(key))
        return self.pattern[:self.size]

    cdef PrefixRules copy(self):
        """Each thread needs rules of its own, since they remember patterns."""
        return PrefixRules(separators=b"" if self.joiners else self.separators, globs=self.globs)

    cdef int apply(self, const uint8_t* key, size_t size) except -1 nogil:
        cdef Py_ssize_t index = first_match(self.globs, key, size) if count_of(self.globs) else -1
        cdef Span glob
        if index >= 0:
            glob = span_at(self.globs, index)
            self.pattern, self.size = glob.at, left_in(&glob)
            self.hash, self.is_given = quick_hash(self.pattern, self.size, 1), True
            return 0
        self.is_given = False
        if 8 <= size <= MEMO_BYTES:
            self.recall(key, size)
        else:
            self.work_out(key, size)
        return 0

    cdef inline void recall(self, const uint8_t* key, size_t size) noexcept nogil:
        """Names that differ only in their digits have one pattern, unless that pattern has digits."""
        cdef uint64_t a = outline_at(key, size, 0), b = outline_at(key, size, 8)
        cdef uint64_t c = outline_at(key, size, 16), d = outline_at(key, size, 24)
        cdef Memo* memo = &self.memos[((a + 3 * b + 5 * c + 7 * d + size) * MIXER >> 55) % MEMOS]
        cdef uint64_t* known = memo.outline
        if not (known[0] ^ a) | (known[1] ^ b) | (known[2] ^ c) | (known[3] ^ d) | (memo.key_size ^ size):
            self.pattern, self.size, self.hash = memo.pattern, memo.size, memo.hash
            return
        self.work_out(key, size)
        if self.size <= MEMO_BYTES and not self.has_kept_digits:
            known[0], known[1], known[2], known[3] = a, b, c, d
            memo.key_size, memo.size, memo.hash = size, self.size, self.hash
            memcpy(memo.pattern, self.written, MEMO_BYTES)

    cdef void work_out(self, const uint8_t* key, size_t size) noexcept nogil:
        self.has_kept_digits = False
        self.pattern, self.size = self.written, self.generalise(key, size)
        self.hash = quick_hash(self.pattern, self.size, 0)

    cdef size_t generalise(self, const uint8_t* key, size_t size) noexcept nogil:
        """Writes the pattern a word at a time. A segment is the words between two separators."""
        cdef const uint8_t* end = key + size
        cdef const uint8_t* at = key
        cdef const uint8_t* word
        cdef uint8_t* out = self.written
        cdef uint8_t* segment = out
        cdef uint8_t* firm = out  # What follows this place may turn out to be the start of a random token.
        cdef uint8_t* numbered
        cdef int classes, ending
        if size > 3 and key[0] == b":" and key[2] == b":" and self.classes[key[1]] == DIGIT:
            memcpy(out, key, 3)  # This is the version of a Django cache.
            at, out = at + 3, out + 3
            segment = firm = out
            self.has_kept_digits = True
        while True:
            word, classes = at, 0
            if end - at > DJANGO_BYTES and at[6] == b"." and not memcmp(at, DJANGO_SESSION, DJANGO_BYTES):
                memcpy(out, at, DJANGO_BYTES)
                return self.put_star(out + DJANGO_BYTES) - self.written
            if end - at >= UUID_BYTES and at[8] == b"-" and self.is_uuid(at, end - at):
                at, classes = at + UUID_BYTES, DIGIT
            while at < end:
                ending = self.classes[at[0]]
                if ending & ENDS_WORD:
                    break
                out[(at - word) & (LONGEST_WORD - 1)] = at[0]  # Most words stay as they are.
                classes |= ending
                at += 1
            size = at - word
            if not classes & ~(LOWER | NOT_HEX) and (size < 8 or (size < 24 and classes & NOT_HEX)):
                out += size
            elif classes == DIGIT:
                out = self.put_star(out)
            elif classes & CONTROL or (classes & NOT_ASCII and spelling_of(word, size) == BASE64):
                return self.put_star(firm) - self.written  # A separator in binary data means nothing.
            elif not classes & NOT_HEX and (
                size >= 8 or (classes & DIGIT and (size >= 6 or self.classes[word[0]] == DIGIT))
            ):
                out = self.put_star(out)
            elif not classes & (DIGIT | AT_SIGN) and (size < 12 or not self.is_token(word, size, classes)):
                out = self.put_word(out, word, size, classes)
            else:
                numbered = self.put_numbered(out, word, size, classes)
                if numbered == NULL:  # Joiners can be part of an e-mail address or of a token.
                    if classes & AT_SIGN:
                        out = segment
                    elif classes & UPPER and segment != self.written:
                        out = firm
                    while at < end and self.classes[at[0]] != SEPARATOR:
                        at += 1
                out = self.put_star(out) if numbered == NULL else numbered
            if at == end:
                return out - self.written
            out[0] = at[0]
            at, out = at + 1, out + 1
            if self.classes[at[-1]] == SEPARATOR:
                segment = firm = out
            elif size >= 3 and classes & (UPPER | LOWER) != UPPER | LOWER and not classes & DIGIT:
                firm = out
            if out - self.written > LONGEST_PATTERN:
                return self.put_star(out) - self.written

    cdef inline uint8_t* put_word(
        self, uint8_t* out, const uint8_t* word, size_t size, int classes
    ) noexcept nogil:
        """The word has at most LONGEST_WORD bytes."""
        cdef size_t index
        if not classes & GLOB_SIGN:
            memcpy(out, word, size)
            return out + size
        for index in range(size):
            if self.classes[word[index]] & GLOB_SIGN:
                out[0] = b"\\"
                out += 1
            out[0] = word[index]
            out += 1
        return out

    cdef inline uint8_t* put_star(self, uint8_t* out) noexcept nogil:
        """Joined IDs, like the parts of a date or of an IP address, share one star."""
        if out - self.written >= 2 and out[-2] == b"*" and self.classes[out[-1]] == JOINER:
            if out - self.written == 2 or out[-3] != b"\\":
                return out - 1
        out[0] = b"*"
        return out + 1

    cdef uint8_t* put_numbered(
        self, uint8_t* out, const uint8_t* word, size_t size, int classes
    ) noexcept nogil:
        """Writes `user*` for `user123`, and `v2` or `i18n` as it is. Returns NULL for any other mixture."""
        cdef size_t start = 0, stop, index
        if size > LONGEST_WORD or classes & AT_SIGN:
            return NULL
        while start < size and self.classes[word[start]] != DIGIT:
            start += 1
        stop = start
        while stop < size and self.classes[word[stop]] == DIGIT:
            stop += 1
        for index in range(stop, size):
            if self.classes[word[index]] == DIGIT:
                return NULL
        if not start or start == size or self.is_token(word, start, classes):
            return NULL
        if stop < size and size >= 6 and (out != self.written or size > 20):
            return NULL  # Only the first word of a name is likely to have a number in its middle.
        if start < 3 and stop - start < 3:
            self.has_kept_digits = True
            return self.put_word(out, word, size, classes)
        out = self.put_word(out, word, start, classes)
        out[0] = b"*"
        return self.put_word(out + 1, word + stop, size - stop, classes)

    cdef bint is_token(self, const uint8_t* word, size_t size, int classes) noexcept nogil:
        """Says whether letters are too many for a word, or change their case too often for CamelCase."""
        cdef size_t index, capitals = 0
        if size > LONGEST_WORD or classes & (UPPER | LOWER) != UPPER | LOWER:
            return size > (LONGEST_WORD if classes & NOT_ASCII else 23)
        for index in range(1, size):
            capitals += self.classes[word[index]] & UPPER != 0
        return size >= 8 and 3 * capitals >= size

    cdef inline bint is_uuid(self, const uint8_t* text, size_t size) noexcept nogil:
        """Some of a UUID's short groups have no digit, so they would pass for words."""
        cdef int classes = 0, index
        if size > UUID_BYTES and not self.classes[text[UUID_BYTES]] & ENDS_WORD:
            return False
        for index in range(8):
            classes |= CLASSES[text[index]] | CLASSES[text[28 + index]]
        for index in range(4):
            classes |= CLASSES[text[9 + index]] | CLASSES[text[14 + index]]
            classes |= CLASSES[text[19 + index]] | CLASSES[text[24 + index]]
        return not classes & NOT_HEX and text[13] == text[18] == text[23] == b"-"
