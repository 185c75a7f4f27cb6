"""Recognises the signs of an encoding, so that most strings are ruled out without a call to Python.

A sign is only a guess. The format's reader decides.
"""

from libc.stdint cimport uint64_t
from libc.string cimport memchr, memcmp

from rdbkit.content._deflate cimport may_be_deflate
from rdbkit.kernels._span cimport big32
from rdbkit.kernels._text cimport BASE64, spelling_of

cdef enum:
    LONGEST_SESSION_NAME = 100
    SHORTEST_BINARY = 21  # Shorter binary data is nearly always an id or a digest.
    SHORTEST_WIDE_TEXT = 6  # This counts characters.
    LAST_ALPHABET = 6  # In UTF-16, this high byte ends the Latin, Greek, Cyrillic, Hebrew and Arabic letters.
    LARGEST_LZ4_RATIO = 255

# Each byte has the bits of the pairs that it can begin, and of those that it can end.
cdef uint8_t BEGINS[256]
cdef uint8_t ENDS[256]
cdef uint8_t ANY_MAGIC = 0x3F
PAIRS = (
    (b"\x1f", b"\x8b"),
    (b"x", b"\x01\x5e\x9c\xda"),
    (b"(", b"\xb5"),
    (b"\x04", b'"'),
    (b"\xfd", b"7"),
    (b"B", b"Z"),
    (b"\\", b'"\\/bfnrtu'),
    (b"%", b"0123456789ABCDEFabcdef"),
)
for bit, (firsts, seconds) in enumerate(PAIRS):
    BEGINS[firsts[0]] |= 1 << bit
    for byte in seconds:
        ENDS[byte] |= 1 << bit


cdef inline bint begins(const uint8_t* data, size_t size, const char* start, size_t count) noexcept nogil:
    return size >= count and memcmp(data, start, count) == 0


cdef const char* magic_at(const uint8_t* data, size_t size) noexcept nogil:
    if size < 8:
        return NULL
    if data[0] == b"x" and ENDS[data[1]] & 2:
        return "zlib"
    if begins(data, size, b"\x1f\x8b\x08", 3):
        return "gzip"
    if begins(data, size, b"\x28\xb5\x2f\xfd", 4):
        return "zstd"
    if begins(data, size, b"\x04\x22\x4d\x18", 4):
        return "lz4"
    if begins(data, size, b"\xfd7zXZ\x00", 6):
        return "xz"
    if begins(data, size, b"BZh", 3) and begins(data + 4, size - 4, b"1AY&SY", 6):
        return "bzip2"
    return NULL


cdef inline bint begins_like_zlib(const uint8_t* data, size_t size) noexcept nogil:
    """With a small window, the first byte is not `x`. That sign is too weak to look for further inside."""
    return size >= 8 and data[0] & 0x8F == 8 and not data[1] & 32 and (data[0] << 8 | data[1]) % 31 == 0


cdef size_t find_magic(const uint8_t* data, size_t size, size_t start) noexcept nogil:
    """Returns where a compressed stream may begin, or `size`."""
    cdef size_t at
    for at in range(start + 1, size):
        if BEGINS[data[at - 1]] & ENDS[data[at]] & ANY_MAGIC and magic_at(data + at - 1, size - at + 1):
            return at - 1
    return size


cdef inline bint looks_binary(const uint8_t* data, size_t size) noexcept nogil:
    if size < SHORTEST_BINARY or begins(data, size, b"base64:", 7):
        return False
    return spelling_of(data, size) == BASE64


cdef bint has_wide_text(const uint8_t* data, size_t size) noexcept nogil:
    """Looks for the mark of UTF-16, or for a few of its letters in a row."""
    cdef size_t at, streak = 0, other = 0
    if size >= 4 and size % 2 == 0 and data[0] ^ data[1] == 1 and data[0] >= 0xFE:
        return True
    for at in range(1, size):  # The two streaks are those of the even and of the odd offsets.
        if data[at] > LAST_ALPHABET or not (data[at] or data[at - 1] >= 32):
            streak, other = other, 0
        elif streak + 2 >= SHORTEST_WIDE_TEXT:  # In one byte order, the text ends with half of a letter.
            return True
        else:
            streak, other = other, streak + 1
    return False


cdef bint may_be_headless(const uint8_t* data, size_t size) noexcept nogil:
    """Says whether the whole of the data may be raw deflate, or an lz4 block after its size."""
    if size < 8:
        return False
    cdef uint64_t claimed = data[0] | data[1] << 8 | data[2] << 16 | <uint64_t>data[3] << 24
    return size // 2 <= claimed <= LARGEST_LZ4_RATIO * size or may_be_deflate(data, size)


cdef bint has_marks(const uint8_t* data, size_t size) noexcept nogil:
    """Says whether the data may have an escape or a compressed stream anywhere.

    Some compressed data has no header, so any binary data may be that.
    """
    cdef size_t at
    cdef uint8_t suspects = 0, pairs = 0, lowest = 255
    for at in range(size):  # The compiler makes this loop compare many bytes at once.
        suspects |= (
            (data[at] >= 0x80) | (data[at] <= LAST_ALPHABET) | (data[at] == b"\\") | (data[at] == b"%")
            | (data[at] == b"^") | (data[at] == b"&")
        )
    if not suspects:
        return False
    if looks_binary(data, size) or (size < SHORTEST_BINARY and may_be_headless(data, size)):
        return True
    for at in range(size):
        lowest = min(lowest, data[at])
    if (lowest <= LAST_ALPHABET or data[0] >= 0xFE) and has_wide_text(data, size):
        return True
    for at in range(1, size):
        pairs |= BEGINS[data[at - 1]] & ENDS[data[at]]
    return pairs > ANY_MAGIC or (pairs and find_magic(data, size, 0) < size)


cdef uint64_t count_msgpack(const uint8_t* data, size_t size) noexcept nogil:
    """Counts the items. Anything but exactly one value gives 0, so the library gets no false count."""
    cdef uint64_t awaited = 1, at = 0, items = 0, count
    cdef uint8_t code
    cdef int width
    while awaited and at < size:
        code, awaited, at, items = data[at], awaited - 1, at + 1, items + 1
        if 0x80 <= code < 0xA0:
            awaited += (code & 15) * (2 if code < 0x90 else 1)
        elif 0xA0 <= code < 0xC0:
            at += code & 31
        elif code == 0xCA or code == 0xCB:
            at += 4 << (code & 1)
        elif 0xCC <= code <= 0xD3:
            at += 1 << (code & 3)
        elif 0xD4 <= code <= 0xD8:
            at += 1 + (1 << code - 0xD4)
        elif code == 0xC1:
            return 0
        elif 0xC4 <= code <= 0xDF:  # A length or a count follows.
            width = 2 << (code & 1) if code >= 0xDC else 1 << (code - (0xC4 if code < 0xD9 else 0xD9)) % 3
            if at + width > size:
                return 0
            count = 0
            for _ in range(width):
                count, at = count << 8 | data[at], at + 1
            if code >= 0xDC:
                awaited += count * (2 if code >= 0xDE else 1)
            else:
                at += count + (0xC7 <= code <= 0xC9)
        if awaited > size:
            return 0
    return items if not awaited and at == size else 0


cdef const char* opening_at(const uint8_t* data, size_t size) noexcept nogil:
    """Names the format that the whole of the data may have."""
    if size < 4:
        return NULL
    cdef uint8_t first = data[0], last = data[size - 1]
    cdef size_t header, longest_name = LONGEST_SESSION_NAME
    if first >= 0x80:
        if first == 0x80 and 2 <= data[1] <= 5:
            return "pickle"
        if big32(data) == 0xACED0005U:
            return "Java"
        if begins(data, size, b"\x82SNAPPY\x00", 8) or begins(data, size, b"\xff\x06\x00\x00sNaPpY", 10):
            return "Snappy"
        if 0xA0 <= first < 0xC0 or 0xD9 <= first <= 0xDB:  # Any short token can pass for a lone string.
            header = 1 if first < 0xC0 else 1 + (1 << first - 0xD9)
            if count_msgpack(data, size) and spelling_of(data + header, size - header) != BASE64:
                return "msgpack"
        elif (first < 0xA0 or 0xDC <= first <= 0xDF) and count_msgpack(data, size):
            return "msgpack"
        return NULL
    if last == b"." and first in b"(})]cVSXUT!":
        return "pickle"
    if first <= 4 and begins(data + (first == 0), size - 1, b"\x04\x08", 2):
        return "Ruby"
    if last in b";}" and first != b"{":
        if (data[1] == b":" and first in b"aOCsE") or memchr(data, b"|", min(size, longest_name)):
            return "PHP"
    if first == b"P" and big32(data) == 0x504B0304U:
        return "ZIP"
    return NULL


cdef bint has_opening(const uint8_t* data, size_t size) noexcept nogil:
    return opening_at(data, size) != NULL or begins_like_zlib(data, size)


def is_binary(bytes data not None):
    return looks_binary(data, len(data))


def is_headless(bytes data not None):
    return may_be_headless(data, len(data))


def is_wide(bytes data not None):
    return has_wide_text(data, len(data))


def msgpack_items(bytes data not None):
    return count_msgpack(data, len(data))


def opening_of(bytes data not None):
    cdef const char* name = opening_at(data, len(data))
    return None if name == NULL else name.decode("ascii")


def next_magic(bytes data not None, size_t start):
    """Returns the offset and the name of the next compressed stream, if the signs are right."""
    cdef size_t size = len(data), at
    if start == 0 and begins_like_zlib(data, size):
        return 0, "zlib"
    at = find_magic(data, size, start)
    return None if at == size else (at, magic_at(<const uint8_t*>data + at, size - at).decode("ascii"))
