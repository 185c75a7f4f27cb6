"""Writes bytes as a JSON string: escaped if they are text, and otherwise in Base64."""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from rdbkit.jsonl._quotes cimport can_shuffle, escape_quotes
from rdbkit.kernels._buffer cimport Sink, drain_if_full, put_byte, put_literal, room
from rdbkit.kernels._span cimport little32, little64
from rdbkit.kernels._text cimport BASE64, UTF8, Spelling, put_base64, spelling_of, unplain_bytes

cdef enum:
    PIECE_BYTES = 32 << 10

# Each entry is a byte's form in a JSON string: up to six bytes, with their count in the eighth. Entries from
# 256 on are for the two bytes of a C1 control character, which make one escape together.
cdef uint8_t ESCAPES[512][8]
# For each set of marked bytes among eight, these have the order that puts byte 8 before each, and its size.
cdef uint8_t ORDERS[256][16]
cdef uint8_t ORDER_SIZES[256]
cdef bint SHUFFLES = can_shuffle()


cdef int set_escape(size_t index, bytes text) except -1:
    memcpy(ESCAPES[index], <char*>text, len(text))
    ESCAPES[index][7] = len(text)
    return 0


cdef int fill_tables() except -1:
    cdef bytes text
    cdef int marks, index, size
    short = {b'"': b'\\"', b"\\": b"\\\\", b"\n": b"\\n", b"\r": b"\\r", b"\t": b"\\t"}
    for code in range(256):
        text = bytes([code])
        set_escape(code, short.get(text) or (b"\\u%04x" % code if code < 32 or code == 127 else text))
    set_escape(256 + 0xC2, b"\\u00")
    for code in range(0x80, 0xA0):
        set_escape(256 + code, b"%02x" % code)
    for marks in range(256):
        size = 0
        for index in range(8):
            ORDERS[marks][size] = 8
            size += marks >> index & 1
            ORDERS[marks][size] = index
            size += 1
        ORDER_SIZES[marks] = size


fill_tables()


cdef inline uint8_t* escape_byte(uint8_t* at, size_t index) noexcept nogil:
    cdef uint8_t size = ESCAPES[index][7]
    memcpy(at, ESCAPES[index], 8)
    return at + size


cdef inline bint copy_if_plain(uint8_t* at, const uint8_t* data, size_t size) noexcept nogil:
    """Copies 4 to 32 bytes with overlapping moves, since the end of a loop is hard to predict."""
    cdef size_t offset
    cdef uint64_t unplain = 0
    cdef int index
    if size < 8:
        memcpy(at, data, 4)
        memcpy(at + size - 4, data + size - 4, 4)
        return not unplain_bytes(little32(data) << 32 | little32(data + size - 4)) and data[size - 1] != b":"
    for index in range(4):
        offset = min(<size_t>(8 * index), size - 8)
        unplain |= unplain_bytes(little64(data + offset))
        memcpy(at + offset, data + offset, 8)
    return not unplain and little32(data) != little32(<const uint8_t*>b"base")


cdef int put_escaped(Sink out, const uint8_t* data, size_t size) except -1 nogil:
    cdef size_t piece, i
    cdef int j
    cdef uint8_t* at
    while True:
        piece = min(size, <size_t>PIECE_BYTES)
        at = room(out, 6 * piece + 8)
        i = escape_quotes(&at, data, piece, ORDERS[0], ORDER_SIZES) if SHUFFLES else 0
        while piece - i >= 8:
            for j in range(8):
                at = escape_byte(at, data[i + j])
            i += 8
        for i in range(i, piece):
            at = escape_byte(at, data[i])
        out.size = at - out.data
        if piece == size:
            return 0
        drain_if_full(out)
        data += piece
        size -= piece


cdef int put_unicode(Sink out, const uint8_t* data, size_t size) except -1 nogil:
    """Writes valid UTF-8. The loop has no branches, since recoded binary data makes them unpredictable."""
    cdef size_t start = 0, stop, i, is_lead, opens_control, ends_control = 0
    cdef uint8_t* at
    while start < size:
        if start:
            drain_if_full(out)
        stop = min(size, start + PIECE_BYTES)
        at = room(out, 6 * (stop - start) + 8)
        for i in range(start, stop):
            is_lead = data[i] == 0xC2
            opens_control = is_lead & (data[i + is_lead] < 0xA0)
            at = escape_byte(at, 256 * (opens_control | ends_control) + data[i])
            ends_control = opens_control
        out.size, start = at - out.data, stop
    return 0


cdef int put_string(Sink out, const uint8_t* data, size_t size) except -1 nogil:
    cdef uint8_t* at = room(out, 34)
    if 4 <= size <= 32 and copy_if_plain(at + 1, data, size):
        at[0] = at[size + 1] = b'"'
        out.size += size + 2
        return 0
    cdef Spelling spelling = spelling_of(data, size)
    put_byte(out, b'"')
    if spelling == BASE64:
        put_literal(out, "base64:")
        put_base64(out, data, size)
    elif spelling == UTF8:
        put_unicode(out, data, size)
    else:
        put_escaped(out, data, size)
    return put_byte(out, b'"')
