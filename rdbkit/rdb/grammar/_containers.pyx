"""Parses the four containers that pack many entries into one string.

    listpack  u32 bytes, u16 count, { encoding, data, back-length }, 0xFF
    ziplist   u32 bytes, u32 offset of the last entry, u16 count, { previous size, encoding, data }, 0xFF
    intset    u32 width, u32 count, ascending integers
    zipmap    u8 pairs, { length, field, length, u8 spare, value, spare bytes }, 0xFF

Servers disagree on a listpack's back-length when the entry's size is all ones (16383, ...): those
before Redis 8.8 and Valkey 9.1 pad it with a leading zero byte. Both forms are read, and noted as
a trait, since each kind of server loads the other's form and then crashes on it.
"""

from rdbkit.kernels._span cimport big32, little16, little32, spell
from rdbkit.rdb.grammar._visitor cimport FLAW, INTSET, PADDED_BACKLEN, TIGHT_BACKLEN, ZIPLIST, ZIPMAP

from rdbkit.errors import Damaged

cdef enum:
    END_MARKER = 0xFF
    LONG_SIZE = 0xFE
    UNCOUNTED = 0xFFFF

cdef dict NAMES = {LISTPACK: "listpack", ZIPLIST: "ziplist", INTSET: "intset", ZIPMAP: "zipmap"}


cdef int refuse(Entries* entries, str problem) except -1:
    raise Damaged(f"the {NAMES[entries.container]} {problem}")


cdef int flaw(Entries* entries, str problem) except -1:
    """Notes a fault that leaves the entries readable. Servers load such data unless told to check it."""
    entries.traits |= FLAW
    return refuse(entries, problem) if entries.strict else 0


cdef int bad_backlen(Entries* entries) except -1 with gil:
    return flaw(entries, "has an entry with a wrong back-length")


cdef int bad_intset_size(Entries* entries, uint64_t width) except -1 with gil:
    size = left_in(&entries.span)
    return refuse(entries, f"claims {entries.claimed:,} numbers of {width} bytes in {size:,} bytes")


cdef int open_entries(Entries* entries, Container container, Item* blob, bint strict) except -1 nogil:
    cdef Span* span = &entries.span
    cdef uint64_t claimed_size, width
    spell(blob)
    span.at, span.end = blob.data, blob.data + blob.size
    entries.container, entries.strict = container, strict
    entries.count = entries.traits = entries.previous = 0
    if container == INTSET:
        width = little32(take(span, 4))
        entries.claimed = little32(take(span, 4))
        if width not in (2, 4, 8) or width * entries.claimed != left_in(span):
            bad_intset_size(entries, width)
        entries.width = width
    else:
        if container == ZIPMAP:
            entries.claimed = take(span, 1)[0]
            entries.claimed = -1 if entries.claimed == LONG_SIZE else 2 * entries.claimed
        else:
            claimed_size = little32(take(span, 4))
            if claimed_size != blob.size:
                with gil:
                    refuse(entries, f"claims {claimed_size:,} bytes but has {blob.size:,}")
            if container == ZIPLIST:
                entries.claimed_last_size = blob.size - 1 - little32(take(span, 4))
            entries.claimed = little16(take(span, 2))
            if entries.claimed == UNCOUNTED:
                entries.claimed = -1
        if not left_in(span) or span.end[-1] != END_MARKER:
            with gil:
                refuse(entries, "has no end marker")
        span.end -= 1
    if container in (INTSET, ZIPMAP) and not has_entry(entries):
        with gil:
            refuse(entries, "is empty")
    return 0


cdef int close_entries(Entries* entries) except -1 nogil:
    if entries.claimed >= 0 and entries.claimed != entries.count:
        with gil:
            flaw(entries, f"claims {entries.claimed:,} entries but has {entries.count:,}")
    if entries.container == ZIPLIST and entries.claimed_last_size != <uint64_t>entries.previous:
        with gil:
            flaw(entries, "has a wrong offset for its last entry")
    return 0


cdef int read_long_listpack_entry(Entries* entries, uint8_t first, Item* item) except -1 nogil:
    cdef Span* span = &entries.span
    cdef const uint8_t* start = span.at - 1
    cdef int64_t bits
    if first < 0xE0:
        bits = (first & 0x1F) << 8 | take(span, 1)[0]
        set_number(item, bits - 8192 if bits >= 4096 else bits)
    elif first < 0xF0:
        take_string(span, (first & 0x0F) << 8 | take(span, 1)[0], item)
    elif first == 0xF0:
        take_string(span, little32(take(span, 4)), item)
    elif first == 0xF4:
        set_number(item, signed_little(take(span, 8), 8))
    else:
        with gil:
            refuse(entries, f"has an entry of unknown encoding 0x{first:02x}")

    cdef uint64_t entry_size = span.at - start
    cdef int size = backlen_size(entry_size), index
    if backlen_is_disputed(entry_size):
        if left_in(span) and span.at[0] == 0:
            entries.traits |= PADDED_BACKLEN
            size += 1
        else:
            entries.traits |= TIGHT_BACKLEN
    cdef const uint8_t* backlen = take(span, size)
    for index in range(size):
        if backlen[index] != backlen_byte(entry_size, size, index):
            bad_backlen(entries)
    return 0


cdef int read_other_entry(Entries* entries, Item* item) except -1 nogil:
    if entries.container == ZIPLIST:
        return read_ziplist_entry(entries, item)
    if entries.container == ZIPMAP:
        return read_zipmap_entry(entries, item)
    set_number(item, signed_little(take(&entries.span, entries.width), entries.width))
    if item.number <= entries.previous and entries.count > 1:
        with gil:
            flaw(entries, f"repeats or misplaces the member {item.number}")
    entries.previous = item.number
    return 0


cdef inline uint64_t read_short_or_long_size(Entries* entries) except? -1 nogil:
    cdef uint8_t first = take(&entries.span, 1)[0]
    if first == END_MARKER:
        with gil:
            refuse(entries, "has an end marker before its end")
    return little32(take(&entries.span, 4)) if first == LONG_SIZE else first


cdef int read_ziplist_entry(Entries* entries, Item* item) except -1 nogil:
    cdef Span* span = &entries.span
    cdef const uint8_t* start = span.at
    cdef int width = 0
    if read_short_or_long_size(entries) != <uint64_t>entries.previous:
        with gil:
            flaw(entries, "has an entry with a wrong size for the one before it")
    cdef uint8_t first = take(span, 1)[0]
    if first < 0x40:
        take_string(span, first, item)
    elif first < 0x80:
        take_string(span, (first & 0x3F) << 8 | take(span, 1)[0], item)
    elif first < 0xC0:
        take_string(span, big32(take(span, 4)), item)
    elif 0xF1 <= first <= 0xFD:
        set_number(item, first - 0xF1)
    else:
        if first == 0xFE:
            width = 1
        elif first == 0xC0:
            width = 2
        elif first == 0xF0:
            width = 3
        elif first == 0xD0:
            width = 4
        elif first == 0xE0:
            width = 8
        else:
            with gil:
                refuse(entries, f"has an entry of unknown encoding 0x{first:02x}")
        set_number(item, signed_little(take(span, width), width))
    entries.previous = span.at - start
    return 0


cdef int read_zipmap_entry(Entries* entries, Item* item) except -1 nogil:
    cdef uint64_t size = read_short_or_long_size(entries)
    cdef bint is_value = entries.count % 2 == 0
    cdef uint8_t spare = take(&entries.span, 1)[0] if is_value else 0
    take_string(&entries.span, size, item)
    take(&entries.span, spare)
    return 0
