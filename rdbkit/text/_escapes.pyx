"""Writes backslash escapes for the bytes that a terminal cannot show.

A printable UTF-8 character stays as it is. Every other byte becomes an escape of its own.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport uint32_t
from libc.string cimport memcpy


cdef extern from "Python.h":
    bint Py_UNICODE_ISPRINTABLE(uint32_t character) noexcept

cdef enum Opening:
    NO_CHARACTER
    PRINTABLE_PAIR
    LONGER_CHARACTER

# An entry has the text for one byte, and the length of that text in its last place. The first index says
# whether the text stands in double quotes. Entries from 256 on are for the bytes of a printable character.
cdef uint8_t ENTRIES[2][512][ENTRY_BYTES]
# This says what two bytes begin. A table is used because no processor can predict branches on binary data.
cdef uint8_t OPENINGS[256][256]


cdef int fill_tables() except -1:
    cdef int byte, second, in_quotes
    cdef bytes entry
    short = {10: b"\\n", 13: b"\\r", 9: b"\\t"}
    for in_quotes, special in enumerate((short, short | {34: b'\\"', 92: b"\\\\"})):
        for byte in range(256):
            entry = special.get(byte) or (b"%c" % byte if 32 <= byte < 127 else b"\\x%02x" % byte)
            memcpy(ENTRIES[in_quotes][byte], <char*>entry, len(entry))
            ENTRIES[in_quotes][byte][ENTRY_BYTES - 1] = len(entry)
            ENTRIES[in_quotes][256 + byte][0], ENTRIES[in_quotes][256 + byte][ENTRY_BYTES - 1] = byte, 1
    for byte in range(0xC2, 0xF5):
        for second in range(0x80, 0xC0):
            if byte >= 0xE0:
                OPENINGS[byte][second] = LONGER_CHARACTER
            elif Py_UNICODE_ISPRINTABLE((byte & 0x1F) << 6 | second & 0x3F):
                OPENINGS[byte][second] = PRINTABLE_PAIR
    return 0


fill_tables()


cdef inline size_t printable_width(const uint8_t* data, size_t size) noexcept:
    """Returns the length of the printable character of three or four bytes that begins here, or 0."""
    cdef uint32_t character
    if size < 3 or data[2] & 0xC0 != 0x80:
        return 0
    character = (data[0] & 0x0F) << 12 | (data[1] & 0x3F) << 6 | data[2] & 0x3F
    if data[0] < 0xF0:
        return 3 if character >= 0x800 and Py_UNICODE_ISPRINTABLE(character) else 0
    if size < 4 or data[3] & 0xC0 != 0x80:
        return 0
    character = character << 6 | data[3] & 0x3F
    return 4 if 0x10000 <= character <= 0x10FFFF and Py_UNICODE_ISPRINTABLE(character) else 0


cdef inline uint8_t* copy_entry(uint8_t* at, const uint8_t* entry) noexcept:
    memcpy(at, entry, ENTRY_BYTES)
    return at + entry[ENTRY_BYTES - 1]


cdef size_t escape_piece(uint8_t** out, const uint8_t* data, size_t size, bint in_quotes) noexcept:
    """Escapes the start of `data`, which is not empty, advances `out`, and returns how many bytes it read."""
    cdef size_t stop = min(size - 1, <size_t>PIECE_BYTES), done = 0, width
    cdef uint8_t* at = out[0]
    cdef const uint8_t* entries = ENTRIES[in_quotes][0]
    cdef size_t opening, previous = NO_CHARACTER
    while done < stop:
        opening = OPENINGS[data[done]][data[done + 1]]
        if opening == LONGER_CHARACTER:
            opening, width = NO_CHARACTER, printable_width(data + done, size - done)
            if width:
                memcpy(at, data + done, 3)
                at[width - 1] = data[done + width - 1]
                at, done = at + width, done + width
                continue
        at = copy_entry(at, entries + ENTRY_BYTES * (256 * (opening | previous) + data[done]))
        previous, done = opening, done + 1
    if previous == PRINTABLE_PAIR or done == size - 1:
        at = copy_entry(at, entries + ENTRY_BYTES * (256 * previous + data[done]))
        done += 1
    out[0] = at
    return done


cdef uint8_t* escape_all(uint8_t* at, bytes data, bint in_quotes) noexcept:
    cdef size_t done = 0, size = len(data)
    while done < size:
        done += escape_piece(&at, <const uint8_t*>data + done, size - done, in_quotes)
    return at


def escape_bytes(bytes data not None, bint in_quotes):
    """With `in_quotes`, a double quote and a backslash are escaped too."""
    cdef bytes space = PyBytes_FromStringAndSize(NULL, room_to_escape(len(data)))
    cdef uint8_t* start = space
    return PyUnicode_DecodeUTF8(<char*>start, escape_all(start, data, in_quotes) - start, NULL)


def escape_text(str text not None):
    """A surrogate from the `surrogateescape` handler is shown as the byte that it stands for."""
    cdef bytes space = PyBytes_FromStringAndSize(NULL, room_to_escape(LONGEST_CHARACTER * len(text)))
    cdef uint8_t* start = space
    cdef uint8_t* at = start
    cdef Py_UCS4 character
    cdef uint32_t code
    cdef uint8_t byte
    for character in text:
        code = character
        if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
            byte = code & 0xFF
            escape_piece(&at, &byte, 1, False)
        else:
            at = escape_all(at, (<str>character).encode("utf-8", "surrogatepass"), False)
    return PyUnicode_DecodeUTF8(<char*>start, at - start, NULL)
