"""Parses streams: nodes of entries, then the counters, groups and idempotency records.

A node is a 16-byte master id and a listpack:

    live count, deleted count, F, F field names, 0
    { flags, ms delta, seq delta, (F values | N, N names and values), count of the entries before }

Version 2 adds the counters, 3 a consumer's active time, 4 idempotency and 5 released (nacked) ids.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.kernels._span cimport Item, big64, spell
from rdbkit.kernels._text cimport parse_canonical_integer
from rdbkit.rdb.grammar._containers cimport Entries, close_entries, has_entry, open_entries, read_entry
from rdbkit.rdb.grammar._cursor cimport (
    CONTENT, NOTHING, read, read_count, read_length, read_milliseconds, read_string
)
from rdbkit.rdb.grammar._visitor cimport FLAW, LISTPACK, WRONG_STREAM_LENGTH, StreamState, precedes

from rdbkit.errors import Damaged

cdef enum:
    DELETED = 1
    SAME_FIELDS = 2
    MAX_IDEMPOTENCY_SECONDS = 86400
    MAX_IDEMPOTENCY_SIZE = 10000

cdef uint64_t UNKNOWN_ENTRIES_READ = 0xFFFFFFFFFFFFFFFFULL


cdef inline int64_t read_number(Entries* entries) except? -7777777 nogil:
    cdef Item item
    read_entry(entries, &item)
    if item.data != NULL and not parse_canonical_integer(item.data, item.size, &item.number):
        raise Damaged("a stream node has text where a number belongs")
    return item.number


cdef inline int64_t read_tally(Entries* entries) except -1 nogil:
    cdef int64_t number = read_number(entries)
    if number < 0:
        raise Damaged("a stream node has a negative count")
    return number


cdef inline Id raw_id(const uint8_t* data) noexcept nogil:
    return Id(big64(data), big64(data + 8))


cdef inline int read_id(Cursor cursor, Id* id) except -1 nogil:
    id.ms = read_length(cursor)
    id.seq = read_length(cursor)
    return 0


cdef int walk_stream_node(
    Cursor cursor, Head head, Visitor visitor, Buffer scratch, StreamProgress* progress
) except -1 nogil:
    cdef Item blob, name
    cdef Entries entries, master_names
    read_string(cursor, &blob, scratch, CONTENT)
    if spell(&blob).size != 16:
        raise Damaged(f"a stream node's id has {blob.size:,} bytes, not 16")
    cdef Id master_id = raw_id(blob.data)
    if progress.started and not precedes(progress.master_id, master_id):
        raise Damaged(f"the stream node {master_id.ms}-{master_id.seq} is repeated or out of order")
    if not progress.started:
        progress.first_master_id = master_id
    progress.started, progress.master_id = True, master_id
    if visitor.skims:
        return read_string(cursor, &blob, scratch, NOTHING)

    read_string(cursor, &blob, scratch, CONTENT)
    open_entries(&entries, LISTPACK, &blob, visitor.strict)
    visitor.node(blob.size)
    if not has_entry(&entries):
        raise Damaged("a stream node is empty")
    cdef int64_t live = read_tally(&entries)
    cdef int64_t deleted = read_tally(&entries)
    cdef int64_t master_count = read_tally(&entries)
    master_names = entries
    for _ in range(master_count):
        read_entry(&entries, &name)
    if read_number(&entries) != 0:
        raise Damaged("a stream node's field names do not end where it says")
    cdef uint64_t before = head.elements, total = 0
    while has_entry(&entries):
        walk_entry(&entries, master_names, master_count, head, visitor, progress)
        total += 1
    if head.elements - before != <uint64_t>live or total - live != <uint64_t>deleted:
        head.traits |= FLAW
        if visitor.strict:
            raise Damaged(
                f"a stream node claims {live:,} live and {deleted:,} deleted entries, "
                f"but has {head.elements - before:,} and {total - (head.elements - before):,}"
            )
    close_entries(&entries)
    head.traits |= entries.traits
    return 0


cdef inline int walk_entry(
    Entries* entries, Entries names, int64_t count, Head head, Visitor visitor, StreamProgress* progress
) except -1 nogil:
    cdef Item name, value
    cdef Id id = progress.master_id
    cdef int64_t first = entries.count
    cdef int64_t flags = read_number(entries)
    id.ms += <uint64_t>read_number(entries)
    id.seq += <uint64_t>read_number(entries)
    cdef bint reported = visitor.wants_content and not flags & DELETED
    if not flags & DELETED:
        if precedes(id, progress.master_id) or (head.elements and not precedes(progress.last_live_id, id)):
            head.traits |= FLAW
            if visitor.strict:
                raise Damaged(f"the stream entry {id.ms}-{id.seq} is repeated or out of order")
        progress.last_live_id = id
        head.elements += 1
    if reported:
        visitor.entry(id)
    if not flags & SAME_FIELDS:
        count = read_tally(entries)
    for _ in range(count):
        if not flags & SAME_FIELDS:
            read_entry(entries, &name)
        elif reported:
            read_entry(&names, &name)
        read_entry(entries, &value)
        if reported:
            visitor.entry_field(&name, &value)
    cdef int64_t used = entries.count - first
    if read_number(entries) != used:
        raise Damaged(f"the stream entry {id.ms}-{id.seq} does not end where it says")
    return 0


cdef int walk_stream_tail(Cursor cursor, Head head, Visitor visitor, Buffer scratch) except -1 nogil:
    cdef int version = head.encoding.stream_version
    cdef StreamState state = StreamState(Id(0, 0), Id(0, 0), 0)
    cdef Id first_id
    if read_length(cursor) != head.elements:
        head.traits |= WRONG_STREAM_LENGTH
    read_id(cursor, &state.last_id)
    if version >= 2:
        read_id(cursor, &first_id)
        read_id(cursor, &state.max_deleted_id)
        state.entries_added = read_length(cursor)
    visitor.stream_state(&state)
    for _ in range(read_count(cursor)):
        walk_group(cursor, visitor, scratch, version)
    if version >= 4:
        walk_idempotency(cursor, visitor, scratch)
    return 0


cdef int walk_group(Cursor cursor, Visitor visitor, Buffer scratch, int version) except -1 with gil:
    cdef Id id
    cdef int64_t at_ms
    name = cursor.read_bytes(scratch)
    read_id(cursor, &id)
    cdef uint64_t entries_read = read_length(cursor) if version >= 2 else UNKNOWN_ENTRIES_READ
    visitor.group(name, id, None if entries_read == UNKNOWN_ENTRIES_READ else entries_read)
    for _ in range(read_count(cursor)):
        id = raw_id(read(cursor, 16))
        at_ms = read_milliseconds(cursor)
        visitor.pending(id, at_ms, read_length(cursor))
    for _ in range(read_count(cursor)):
        name = cursor.read_bytes(scratch)
        at_ms = read_milliseconds(cursor)
        visitor.consumer(name, at_ms, read_milliseconds(cursor) if version >= 3 else None)
        for _ in range(read_count(cursor)):
            visitor.owned(raw_id(read(cursor, 16)))
    if version >= 5:
        for _ in range(read_count(cursor)):
            visitor.nacked(raw_id(read(cursor, 16)))
    return visitor.end_group()


cdef int walk_idempotency(Cursor cursor, Visitor visitor, Buffer scratch) except -1 nogil:
    cdef uint64_t duration = read_length(cursor)
    cdef uint64_t max_size = read_length(cursor)
    if not (1 <= duration <= MAX_IDEMPOTENCY_SECONDS and 1 <= max_size <= MAX_IDEMPOTENCY_SIZE):
        raise Damaged(f"a stream's idempotency limits ({duration:,} s, {max_size:,} ids) are out of range")
    visitor.idempotency(duration, max_size)
    for _ in range(read_count(cursor)):
        walk_producer(cursor, visitor, scratch)
    cdef uint64_t added = read_length(cursor)
    return visitor.end_idempotency(added, read_length(cursor))


cdef int walk_producer(Cursor cursor, Visitor visitor, Buffer scratch) except -1 with gil:
    cdef Id id
    visitor.producer(cursor.read_bytes(scratch))
    for _ in range(read_count(cursor)):
        idempotent_id = cursor.read_bytes(scratch)
        read_id(cursor, &id)
        visitor.produced(idempotent_id, id)
    return 0
