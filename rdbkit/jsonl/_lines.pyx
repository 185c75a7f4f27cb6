"""Formats each key as one line of JSON while it is walked."""

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.math cimport isfinite, isnan
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from rdbkit.jsonl._strings cimport put_string
from rdbkit.kernels._buffer cimport (
    NEVER_FULL,
    Sink,
    Spool,
    drain_if_full,
    put,
    put_byte,
    put_literal,
    put_signed,
    put_unsigned,
    room,
)
from rdbkit.kernels._span cimport Item, left_in
from rdbkit.kernels._text cimport put_base64, put_double
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.grammar._visitor cimport (
    KIND_ARRAY,
    KIND_BITMAP,
    KIND_FOREIGN,
    KIND_HASH,
    KIND_LIST,
    KIND_MODULE,
    KIND_PATH_HASH,
    KIND_SET,
    KIND_STREAM,
    KIND_ZSET,
    NO_DEADLINE,
    Head,
    Id,
    StreamState,
    Visitor,
    encoding_of,
    has_metadata,
)
from rdbkit.rdb.modules._reader cimport ModuleReader

from rdbkit.jsonl.shapes import extra_line, metadata_json, opaque_json
from rdbkit.kernels._buffer import chunks_of
from rdbkit.rdb.read._packed import Packed
from rdbkit.values import TYPE_NAMES

cdef enum:
    PHRASE_BYTES = 48
    LONGEST_HELD_NAME = 1 << 20

cdef int64_t LARGEST_EXACT_INTEGER = 1LL << 53


cdef struct Phrase:
    char text[PHRASE_BYTES]
    size_t size


cdef Phrase TYPE_MEMBERS[16]


cdef int set_phrase(Phrase* phrase, str text) except -1:
    phrase.size = len(text)
    memcpy(phrase.text, PyUnicode_AsUTF8(text), phrase.size)


for number, type_name in enumerate(TYPE_NAMES):
    set_phrase(&TYPE_MEMBERS[number], f',"type":"{type_name}","expires_at_ms":')


cdef inline int put_phrase(Sink out, const Phrase* phrase) except -1 nogil:
    memcpy(room(out, PHRASE_BYTES), phrase.text, PHRASE_BYTES)
    out.size += phrase.size
    return 0


cdef inline int put_item(Sink out, const Item* item) except -1 nogil:
    if item.data != NULL:
        return put_string(out, item.data, item.size)
    put_byte(out, b'"')
    put_signed(out, item.number)
    return put_byte(out, b'"')


cdef int put_counter(Sink out, uint64_t number) except -1 nogil:
    put_byte(out, b'"')
    put_unsigned(out, number)
    return put_byte(out, b'"')


cdef int put_time(Sink out, int64_t number) except -1 nogil:
    """Writes a JSON number, or a string if jq would round the number."""
    cdef Item item
    if -LARGEST_EXACT_INTEGER <= number <= LARGEST_EXACT_INTEGER:
        return put_signed(out, number)
    item.data, item.number = NULL, number
    return put_item(out, &item)


cdef int put_id(Sink out, Id id) except -1 nogil:
    put_byte(out, b'"')
    put_unsigned(out, id.ms)
    put_byte(out, b"-")
    put_unsigned(out, id.seq)
    return put_byte(out, b'"')


cdef int move_spooled(Spool spool, Sink out) except -1 nogil:
    if spool.drained:
        with gil:
            return out.write(spool.finish())
    out.stream(spool.data, spool.size)
    spool.size = 0
    return 0


cdef int put_body(Sink out, Head head) except -1 with gil:
    """Writes the Base64 of a module's fields."""
    cdef bytes data = b""
    cdef size_t start = head.module_id_size, end
    for chunk in (head.body,) if type(head.body) is bytes else head.body:
        data, start = (data[start:] + chunk, 0) if data else (chunk, start)
        end = len(data) - (len(data) - start) % 3
        put_base64(out, <const uint8_t*>data + start, end - start)
        start = end
    return put_base64(out, <const uint8_t*>data + start, len(data) - start)


cdef enum GroupPart:
    PENDING
    CONSUMERS
    NACKED


@cython.final
cdef class LineFormatter(Visitor):
    cdef Sink out
    cdef Spool field_deadlines
    cdef ModuleReader modules
    cdef Spool decoded
    cdef bint has_decoded
    cdef int stream_version
    cdef uint64_t db
    cdef Phrase opening
    cdef bint with_extras
    cdef readonly uint64_t keys
    cdef readonly uint64_t extras
    cdef uint64_t line_start
    cdef bint list_is_empty  # This is about the innermost open list.
    cdef bint child_is_open  # The list of an entry, a consumer or a producer is not closed yet.
    cdef GroupPart group_part

    def __init__(self, Sink out not None, *, bint with_extras):
        self.out, self.with_extras = out, with_extras
        self.field_deadlines, self.modules, self.decoded = Spool(), ModuleReader(), Spool()
        self.wants_content = self.wants_module_body = True

    def extra(self, record):
        if self.with_extras:
            self.out.write(extra_line(record))
            self.extras += 1

    def helper(self):
        cdef LineFormatter helper = LineFormatter(Sink(None, NEVER_FULL), with_extras=False)
        helper.wants_module_body, helper.wants_span, helper.modules.is_helping = False, True, True
        return helper

    def absorb(self, LineFormatter helper not None):
        self.out.pass_on(helper.out.data, helper.out.size)
        self.keys += helper.keys
        helper.out.size = helper.keys = 0

    cdef int resume_key(self, Head head) except -1:
        self.list_is_empty = self.child_is_open = False

    cdef bint absorb_elements(self, Visitor helper, Head part) except -1:
        cdef LineFormatter other = <LineFormatter?>helper
        other.close_child()
        if other.out.size:
            self.close_child()
            # The first element has no comma before it.
            self.out.pass_on(other.out.data + self.list_is_empty, other.out.size - self.list_is_empty)
            self.list_is_empty, other.out.size = False, 0
        if part.expiring_fields:
            drain_if_full(self.field_deadlines)
            for chunk in chunks_of(other.field_deadlines.finish()):
                put(self.field_deadlines, <char*><bytes>chunk, len(chunk))
        return True

    cdef inline int open_list(self, const char* text) except -1 nogil:
        self.list_is_empty = True
        return put_literal(self.out, text)

    cdef inline int next_in_list(self) except -1 nogil:
        if self.list_is_empty:
            self.list_is_empty = False
            return 0
        if self.out.size >= 2 * self.out.threshold:  # Output then normally stops between lines.
            drain_if_full(self.out)
        return put_byte(self.out, b",")

    cdef int close_child(self) except -1 nogil:
        if self.child_is_open:
            self.child_is_open = self.list_is_empty = False
            put_literal(self.out, "]}")

    cdef int open_child(self, const char* text) except -1 nogil:
        self.close_child()
        self.next_in_list()
        self.child_is_open = True
        return put_literal(self.out, text)

    cdef int begin_key(self, Head head) except -1 nogil:
        cdef int kind = head.encoding.kind
        cdef size_t threshold = self.out.threshold
        self.line_start = self.out.size
        if head.db != self.db or not self.opening.size:
            self.db = head.db
            with gil:
                set_phrase(&self.opening, f'{{"db":{head.db},"key":')
        put_phrase(self.out, &self.opening)
        self.out.threshold = NEVER_FULL if head.key.size <= LONGEST_HELD_NAME else threshold
        put_string(self.out, head.key.data, head.key.size)
        self.out.threshold = threshold
        put_phrase(self.out, &TYPE_MEMBERS[kind])
        if head.deadline == NO_DEADLINE:
            put_literal(self.out, "null")
        else:
            put_time(self.out, head.deadline)
        self.open_list(',"value":')
        if kind == KIND_LIST or kind == KIND_SET:
            put_byte(self.out, b"[")
        elif kind == KIND_HASH or kind == KIND_ZSET or kind == KIND_ARRAY or kind == KIND_PATH_HASH:
            put_byte(self.out, b"{")
        elif kind == KIND_STREAM:
            self.stream_version = head.encoding.stream_version
            put_literal(self.out, '{"entries":[')

    cdef int drop_key(self, Head head) except -1 nogil:
        if head.key.size <= LONGEST_HELD_NAME:
            self.out.size = self.line_start
        else:  # Part of the line may be written already.
            self.end_key(head)

    cdef int end_key(self, Head head) except -1 nogil:
        cdef int kind = head.encoding.kind
        if kind == KIND_LIST or kind == KIND_SET:
            put_byte(self.out, b"]")
        elif kind == KIND_HASH or kind == KIND_ZSET or kind == KIND_ARRAY:
            put_byte(self.out, b"}")
        elif kind == KIND_STREAM:
            put_literal(self.out, "}" if head.encoding.stream_version >= 4 else "]}")
        elif kind == KIND_MODULE:
            self.put_module(head)
        elif kind == KIND_PATH_HASH:
            put_literal(self.out, "}}" if head.elements else "}")
        elif kind == KIND_BITMAP or kind == KIND_FOREIGN:
            self.put_opaque(head)
        if head.expiring_fields:
            put_literal(self.out, ',"member' if kind == KIND_SET else ',"field')
            put_literal(self.out, '_expires_at_ms":{')
            self.field_deadlines.size -= 1  # Drop the last comma.
            move_spooled(self.field_deadlines, self.out)
            put_byte(self.out, b"}")
        if head.next_index:
            put_literal(self.out, ',"next_index":')
            put_counter(self.out, head.next_index)
        if head.idle_seconds >= 0:
            put_literal(self.out, ',"idle_seconds":')
            put_time(self.out, head.idle_seconds)
        if head.frequency >= 0:
            put_literal(self.out, ',"frequency":')
            put_unsigned(self.out, head.frequency)
        if head.no_evict:
            put_literal(self.out, ',"no_evict":true')
        if has_metadata(head):
            with gil:
                self.out.write(b',"metadata":' + metadata_json(head.metadata))
        if kind == KIND_MODULE and self.has_decoded:  # A reader relies on this being the last member.
            put_literal(self.out, ',"decoded":')
            move_spooled(self.decoded, self.out)
        put(self.out, b"}\n", 2)
        self.keys += 1
        return drain_if_full(self.out)

    cdef int module(self, Head head, object cursor) except -1 nogil:
        self.has_decoded = self.modules.read(head.module_id, <Cursor>cursor, self.decoded)

    cdef int put_module(self, Head head) except -1 nogil:
        put_literal(self.out, '{"module":"')
        put_literal(self.out, self.modules.name)
        put_literal(self.out, '","version":')
        put_unsigned(self.out, self.modules.version)
        put_literal(self.out, ',"data":"base64:')
        if self.wants_span:
            head.span.at += head.module_id_size
            put_base64(self.out, head.span.at, left_in(&head.span))
        else:
            put_body(self.out, head)
        return put_literal(self.out, '"}')

    cdef int put_opaque(self, Head head) except -1 with gil:
        body = head.span.at[:left_in(&head.span)] if self.wants_span else head.body
        return self.out.write(opaque_json(Packed(encoding_of(head), body).decode()))

    cdef int element(self, Item* item) except -1 nogil:
        self.next_in_list()
        return put_item(self.out, item)

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 nogil:
        self.next_in_list()
        put_item(self.out, name)
        put_byte(self.out, b":")
        put_item(self.out, value)
        if deadline != NO_DEADLINE:
            self.member_deadline(name, deadline)

    cdef int member_deadline(self, Item* name, int64_t deadline) except -1 nogil:
        drain_if_full(self.field_deadlines)
        put_item(self.field_deadlines, name)
        put_byte(self.field_deadlines, b":")
        put_time(self.field_deadlines, deadline)
        return put_byte(self.field_deadlines, b",")

    cdef int path(self, Item* name) except -1 nogil:
        if not self.list_is_empty:
            put_literal(self.out, "},")
        put_item(self.out, name)
        return self.open_list(":{")

    cdef int scored(self, Item* member, double score) except -1 nogil:
        self.next_in_list()
        put_item(self.out, member)
        put_byte(self.out, b":")
        if isfinite(score):
            return put_double(self.out, score)
        return put_literal(self.out, '"nan"' if isnan(score) else '"inf"' if score > 0 else '"-inf"')

    cdef int slot(self, uint64_t index, Item* value) except -1 nogil:
        self.next_in_list()
        put_counter(self.out, index)
        put_byte(self.out, b":")
        return put_item(self.out, value)

    cdef int entry(self, Id id) except -1 nogil:
        self.open_child('{"id":')
        put_id(self.out, id)
        return self.open_list(',"fields":[')

    cdef int entry_field(self, Item* name, Item* value) except -1 nogil:
        self.next_in_list()
        put_byte(self.out, b"[")
        put_item(self.out, name)
        put_byte(self.out, b",")
        put_item(self.out, value)
        return put_byte(self.out, b"]")

    cdef int stream_state(self, StreamState* state) except -1 nogil:
        self.close_child()
        put_literal(self.out, '],"last_id":')
        put_id(self.out, state.last_id)
        if self.stream_version >= 2:
            put_literal(self.out, ',"max_deleted_id":')
            put_id(self.out, state.max_deleted_id)
            put_literal(self.out, ',"entries_added":')
            put_counter(self.out, state.entries_added)
        return self.open_list(',"groups":[')

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 with gil:
        self.next_in_list()
        put_literal(self.out, '{"name":')
        put_string(self.out, name, len(name))
        put_literal(self.out, ',"last_id":')
        put_id(self.out, last_id)
        put_literal(self.out, ',"entries_read":')
        if entries_read is None:
            put_literal(self.out, "null")
        else:
            put_counter(self.out, entries_read)
        self.group_part = PENDING
        return self.open_list(',"pending":[')

    cdef int reach(self, GroupPart part) except -1 nogil:
        """Closes the group's lists, including empty ones, until `part` is the open list."""
        while self.group_part < part:
            self.close_child()
            self.open_list('],"consumers":[' if self.group_part == PENDING else '],"nacked":[')
            self.group_part = <GroupPart>(self.group_part + 1)

    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 nogil:
        self.next_in_list()
        put_literal(self.out, '{"id":')
        put_id(self.out, id)
        put_literal(self.out, ',"delivered_at_ms":')
        put_time(self.out, delivered_at_ms)
        put_literal(self.out, ',"delivery_count":')
        put_counter(self.out, delivery_count)
        return put_byte(self.out, b"}")

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 with gil:
        self.reach(CONSUMERS)
        self.open_child('{"name":')
        put_string(self.out, name, len(name))
        put_literal(self.out, ',"seen_at_ms":')
        put_time(self.out, seen_at_ms)
        if active_at_ms is not None:
            put_literal(self.out, ',"active_at_ms":')
            put_time(self.out, active_at_ms)
        return self.open_list(',"pending":[')

    cdef int owned(self, Id id) except -1 nogil:
        self.next_in_list()
        return put_id(self.out, id)

    cdef int nacked(self, Id id) except -1 nogil:
        self.reach(NACKED)
        return self.owned(id)

    cdef int end_group(self) except -1 nogil:
        self.reach(NACKED)
        self.list_is_empty = False
        return put_literal(self.out, "]}")

    cdef int idempotency(self, uint64_t duration_seconds, uint64_t max_size) except -1 nogil:
        put_literal(self.out, '],"idempotency":{"duration_seconds":')
        put_unsigned(self.out, duration_seconds)
        put_literal(self.out, ',"max_size":')
        put_unsigned(self.out, max_size)
        return self.open_list(',"producers":[')

    cdef int producer(self, bytes name) except -1 with gil:
        self.open_child('{"name":')
        put_string(self.out, name, len(name))
        return self.open_list(',"ids":[')

    cdef int produced(self, bytes idempotent_id, Id id) except -1 with gil:
        self.next_in_list()
        put_byte(self.out, b"[")
        put_string(self.out, idempotent_id, len(idempotent_id))
        put_byte(self.out, b",")
        put_id(self.out, id)
        return put_byte(self.out, b"]")

    cdef int end_idempotency(self, uint64_t added, uint64_t duplicates) except -1 nogil:
        self.close_child()
        put_literal(self.out, '],"added":')
        put_counter(self.out, added)
        put_literal(self.out, ',"duplicates":')
        put_counter(self.out, duplicates)
        return put_byte(self.out, b"}")
