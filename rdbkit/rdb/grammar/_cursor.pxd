cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, Spool, put
from rdbkit.kernels._span cimport Item, Span, left_in, little64


cdef enum:
    FIRST_INTEGER = 0xC0
    COMPRESSED = 0xC3
    SHORT_STRING_BYTES = 64


cdef enum Want:
    NOTHING  # Skip the string.
    SOUNDNESS  # Check that the string decompresses.
    CONTENT


@cython.final
cdef class Cursor:
    cdef Span window  # These bytes are in memory and not yet read.
    cdef const uint8_t* start
    cdef uint64_t start_offset
    cdef uint64_t origin  # This is the offset of the first byte of `stream`.
    cdef int64_t size
    cdef object stream
    cdef object backing
    cdef Buffer storage
    cdef object crc_of
    cdef object crc
    cdef Spool capture
    cdef const uint8_t* captured
    cdef bint saw_compression
    cdef uint64_t expanded_bytes  # The compressed strings so far hold this much.
    cdef uint64_t passed_over  # This is the size of the latest long string, if its content was skipped.
    # If this is a list, strings past the limit are noted in it and not refused.
    cdef public list long_strings

    cdef int aim(self, bytearray data, uint64_t offset) except -1
    cdef int refill(self, size_t count) except -1 nogil
    cdef int load(self, size_t count) except -1 nogil
    cdef int fill(self, size_t count) except -1 nogil
    cdef int claim(self, uint64_t count, const char* what) except -1 nogil
    cdef int check_string_size(self, uint64_t size) except -1 nogil
    cdef int refuse_long_string(self, uint64_t size) except -1
    cdef uint64_t read_long_length(self, uint8_t first) except? -1 nogil
    cdef int read_other_string(self, uint8_t first, Item* item, Buffer scratch, Want want) except -1 nogil
    cdef int read_compressed(self, Item* item, Buffer scratch, Want want) except -1 nogil
    cdef bytes read_bytes(self, Buffer scratch)
    cdef int start_capture(self, Spool spool) except -1
    cdef object end_capture(self)


cdef inline uint64_t offset_of(Cursor cursor) noexcept nogil:
    return cursor.start_offset + (cursor.window.at - cursor.start)


cdef inline const uint8_t* read(Cursor cursor, size_t count) except NULL nogil:
    """Returns the next `count` bytes. Any later read may move them."""
    if count > left_in(&cursor.window):
        cursor.fill(count)
    cursor.window.at += count
    return cursor.window.at - count


cdef inline int64_t read_milliseconds(Cursor cursor) except? -7777777 nogil:
    return <int64_t>little64(read(cursor, 8))


cdef inline uint64_t read_length(Cursor cursor) except? -1 nogil:
    cdef uint8_t first = read(cursor, 1)[0]
    return first if first < 0x40 else cursor.read_long_length(first)


cdef inline uint64_t read_count(Cursor cursor) except? -1 nogil:
    """Reads a count of items, and checks that at least one byte follows for each."""
    cdef uint64_t count = read_length(cursor)
    if count > left_in(&cursor.window):
        cursor.claim(count, "elements")
    return count


cdef inline int read_string(Cursor cursor, Item* item, Buffer scratch, Want want) except -1 nogil:
    """The content lies in the window or in `scratch`, so it lasts only until the next read."""
    cdef uint8_t first = read(cursor, 1)[0]
    if first >= 0x40:
        return cursor.read_other_string(first, item, scratch, want)
    item.data = read(cursor, first)
    item.size = first
    return 0


cdef inline const uint8_t* after_short_string(const uint8_t* at) noexcept nogil:
    """Returns NULL for any string but an integer, or one whose length fits its first byte."""
    if at[0] < 0x40:
        return at + 1 + at[0]
    return at + 1 + (1 << (at[0] & 3)) if FIRST_INTEGER <= at[0] < COMPRESSED else NULL


cdef inline int read_kept_string(Cursor cursor, Item* item, Buffer scratch, Want want) except -1 nogil:
    """Works like `read_string`, but the content lasts until `scratch` is used again."""
    read_string(cursor, item, scratch, want)
    if want == CONTENT and item.data != NULL and item.data != scratch.data:
        scratch.size = 0
        put(scratch, item.data, item.size)
        item.data = scratch.data
    return 0
