from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.kernels._span cimport Item, Span, left_in, set_number, signed_little, take, take_string
from rdbkit.rdb.grammar._visitor cimport LISTPACK, Container


cdef struct Entries:
    Span span  # These are the unread entries, without the end marker.
    Container container
    bint strict
    int64_t claimed  # This is the header's count, or -1 if the header has none.
    int64_t count
    int traits
    int width  # Each number of an intset has this many bytes.
    int64_t previous  # This is an intset's last number, or the size of a ziplist's last entry.
    uint64_t claimed_last_size  # A ziplist's tail offset implies this size.


cdef int open_entries(Entries* entries, Container container, Item* blob, bint strict) except -1 nogil
cdef int close_entries(Entries* entries) except -1 nogil
cdef int read_other_entry(Entries* entries, Item* item) except -1 nogil
cdef int read_long_listpack_entry(Entries* entries, uint8_t first, Item* item) except -1 nogil
cdef int bad_backlen(Entries* entries) except -1 nogil


cdef inline bint has_entry(const Entries* entries) noexcept nogil:
    return left_in(&entries.span) > 0


cdef inline int read_entry(Entries* entries, Item* item) except -1 nogil:
    cdef uint8_t first, size
    entries.count += 1
    if entries.container != LISTPACK:
        return read_other_entry(entries, item)
    first = take(&entries.span, 1)[0]
    if first < 0x80:
        set_number(item, first)
        size = 1
    elif first < 0xC0:
        take_string(&entries.span, first & 0x3F, item)
        size = 1 + (first & 0x3F)
    elif 0xF1 <= first <= 0xF3:
        size = first - 0xEE
        set_number(item, signed_little(take(&entries.span, size - 1), size - 1))
    else:
        return read_long_listpack_entry(entries, first, item)
    if take(&entries.span, 1)[0] != size:
        bad_backlen(entries)
    return 0


cdef inline int backlen_size(uint64_t entry_size) noexcept nogil:
    cdef int size = 1
    while entry_size >> 7 * size:
        size += 1
    return size


cdef inline bint backlen_is_disputed(uint64_t entry_size) noexcept nogil:
    return entry_size == 16383 or entry_size == 2097151 or entry_size == 268435455


cdef inline uint8_t backlen_byte(uint64_t entry_size, int size, int index) noexcept nogil:
    return entry_size >> 7 * (size - 1 - index) & 0x7F | (0x80 if index else 0)
