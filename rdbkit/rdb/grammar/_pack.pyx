"""Writes the lengths, strings and containers that _cursor.pyx and _containers.pyx read.

A container's entries are bytes or ints. Text that is an integer is stored as one, as servers do.
"""

from libc.stdint cimport INT32_MAX, INT32_MIN, UINT32_MAX, int64_t
from libc.string cimport memcpy, memmove

from rdbkit.kernels._buffer cimport put, put_big, put_byte, put_little, room
from rdbkit.kernels._span cimport Item, set_number, spell
from rdbkit.kernels._text cimport parse_canonical_integer
from rdbkit.rdb.grammar._containers cimport backlen_byte, backlen_is_disputed, backlen_size
from rdbkit.rdb.grammar._lzf cimport deflate

cdef enum:
    SMALLEST_COMPRESSED = 21
    LZF_HEADER_ROOM = 19  # The header is a tag and two lengths.
    UNCOUNTED = 0xFFFF
    ZIPLIST_HEADER = 10


cdef int put_length(Buffer out, uint64_t length) except -1:
    if length < 1 << 6:
        return put_byte(out, length)
    if length < 1 << 14:
        return put_big(out, 0x4000 | length, 2)
    put_byte(out, 0x80 if length <= UINT32_MAX else 0x81)
    return put_big(out, length, 4 if length <= UINT32_MAX else 8)


cdef inline bint fits(int64_t number, int bits) noexcept:
    return -(1LL << (bits - 1)) <= number < 1LL << (bits - 1)


cdef int put_string(Buffer out, const uint8_t* data, size_t size) except -1:
    cdef int64_t number
    cdef int order
    cdef uint8_t* compressed
    cdef size_t compressed_size
    if size >= SMALLEST_COMPRESSED:
        compressed = room(out, LZF_HEADER_ROOM + size) + LZF_HEADER_ROOM
        compressed_size = deflate(data, size, compressed, size - 5)
        if compressed_size:
            put_byte(out, 0xC3)
            put_length(out, compressed_size)
            put_length(out, size)
            memmove(out.data + out.size, compressed, compressed_size)
            out.size += compressed_size
            return 0
    elif parse_canonical_integer(data, size, &number) and INT32_MIN <= number <= INT32_MAX:
        order = 0 if fits(number, 8) else 1 if fits(number, 16) else 2
        put_byte(out, 0xC0 + order)
        return put_little(out, number, 1 << order)
    put_length(out, size)
    return put(out, data, size)


def pack_length(*lengths):
    cdef Buffer out = Buffer()
    for length in lengths:
        put_length(out, length)
    return out.to_bytes()


def pack_strings(strings):
    cdef Buffer out = Buffer()
    for string in strings:
        put_string(out, <bytes?>string, len(string))
    return out.to_bytes()


def pack_scores(dict scores not None):
    cdef Buffer out = Buffer()
    cdef double score
    cdef uint64_t bits
    for member, score in scores.items():
        put_string(out, <bytes?>member, len(member))
        memcpy(&bits, &score, 8)
        put_little(out, bits, 8)
    return out.to_bytes()


cdef inline bint as_number(object entry, int64_t* number) except -1:
    if isinstance(entry, int):
        number[0] = entry
        return True
    return parse_canonical_integer(<bytes?>entry, len(entry), number)


cdef inline int number_width(int64_t number) noexcept:
    return 2 if fits(number, 16) else 3 if fits(number, 24) else 4 if fits(number, 32) else 8


cdef bytes as_string(Buffer blob):
    cdef Buffer out = Buffer()
    put_string(out, blob.data, blob.size)
    return out.to_bytes()


cdef int patch_little(Buffer blob, size_t offset, uint64_t number, int width) except -1:
    cdef size_t size = blob.size
    if number > UINT32_MAX:
        raise OverflowError("a container cannot hold more than 4 GiB")
    blob.size = offset
    put_little(blob, number, width)
    blob.size = size


cdef int start_listpack(Buffer blob) except -1:
    blob.size = 0
    return put_little(blob, 0, 6)


cdef int put_entry(Buffer blob, const uint8_t* data, size_t size, bint padded_backlen=False) except -1:
    cdef int64_t number
    cdef size_t start = blob.size
    cdef int width, index
    if not parse_canonical_integer(data, size, &number):
        if size < 1 << 6:
            put_byte(blob, 0x80 | size)
        elif size < 1 << 12:
            put_big(blob, 0xE000 | size, 2)
        else:
            put_little(blob, size << 8 | 0xF0, 5)
        put(blob, data, size)
    elif 0 <= number < 128:
        put_byte(blob, number)
    elif fits(number, 13):
        put_big(blob, 0xC000 | number & 0x1FFF, 2)
    else:
        width = number_width(number)
        put_byte(blob, 0xF4 if width == 8 else 0xEF + width)
        put_little(blob, number, width)
    size = blob.size - start
    width = backlen_size(size) + (padded_backlen and backlen_is_disputed(size))
    for index in range(width):
        put_byte(blob, backlen_byte(size, width, index))
    return 0


cdef int end_listpack(Buffer blob, size_t entries) except -1:
    put_byte(blob, 0xFF)
    patch_little(blob, 0, blob.size, 4)
    return patch_little(blob, 4, min(entries, <size_t>UNCOUNTED), 2)


cdef int start_ziplist(Buffer blob, size_t* last) except -1:
    """Starts a ziplist. `last` tracks the offset of its last entry."""
    blob.size, last[0] = 0, ZIPLIST_HEADER
    put_little(blob, 0, 8)
    return put_little(blob, 0, 2)


cdef int put_ziplist_entry(Buffer blob, const uint8_t* data, size_t size, size_t* last) except -1:
    cdef int64_t number
    cdef size_t previous = blob.size - last[0]
    last[0] = blob.size
    put_little(blob, previous if previous < 0xFE else previous << 8 | 0xFE, 1 if previous < 0xFE else 5)
    if not parse_canonical_integer(data, size, &number):
        put_length(blob, size)  # A ziplist's length has the same three forms as an RDB length.
        return put(blob, data, size)
    if 0 <= number <= 12:
        return put_byte(blob, 0xF1 + number)
    cdef int width = 1 if fits(number, 8) else number_width(number)
    put_byte(blob, (b"\xfe\xc0\xf0\xd0"[width - 1] if width < 8 else 0xE0))
    return put_little(blob, number, width)


cdef int end_ziplist(Buffer blob, size_t entries, size_t last) except -1:
    put_byte(blob, 0xFF)
    patch_little(blob, 0, blob.size, 4)
    patch_little(blob, 4, last, 4)
    return patch_little(blob, 8, min(entries, <size_t>UNCOUNTED), 2)


cdef inline int spell_entry(object entry, Item* item) except -1:
    if isinstance(entry, int):
        set_number(item, entry)
        spell(item)
    else:
        item.data, item.size = <bytes?>entry, len(entry)


def pack_listpack(list entries not None, bint padded_backlen=False):
    cdef Buffer blob = Buffer()
    cdef Item item
    start_listpack(blob)
    for entry in entries:
        spell_entry(entry, &item)
        put_entry(blob, item.data, item.size, padded_backlen)
    end_listpack(blob, len(entries))
    return as_string(blob)


def pack_ziplist(list entries not None):
    cdef Buffer blob = Buffer()
    cdef Item item
    cdef size_t last
    start_ziplist(blob, &last)
    for entry in entries:
        spell_entry(entry, &item)
        put_ziplist_entry(blob, item.data, item.size, &last)
    end_ziplist(blob, len(entries), last)
    return as_string(blob)


def pack_intset(members):
    """Returns None unless every member is an integer."""
    cdef Buffer blob = Buffer()
    cdef int64_t number
    cdef list numbers = []
    cdef int width = 2
    for member in members:
        if not as_number(member, &number):
            return None
        numbers.append(number)
        width = max(width, 2 if fits(number, 16) else 4 if fits(number, 32) else 8)
    put_little(blob, width, 4)
    put_little(blob, len(numbers), 4)
    for number in sorted(numbers):
        put_little(blob, number, width)
    return as_string(blob)
