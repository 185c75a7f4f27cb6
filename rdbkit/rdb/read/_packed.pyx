"""Holds a value as its RDB bytes, and decodes it only on demand."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from rdbkit.kernels._span cimport Item, item_bytes, spell
from rdbkit.rdb.grammar._cursor cimport CONTENT, Cursor, read_length, read_string
from rdbkit.rdb.grammar._rewrite cimport cursor_over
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
    KIND_STRING,
    KIND_ZSET,
    NO_DEADLINE,
    Head,
    Id,
    StreamState,
    Visitor,
)
from rdbkit.rdb.read._checks cimport Checker

import io
from contextlib import suppress

from rdbkit import values
from rdbkit.errors import Damaged, Error
from rdbkit.kernels._buffer import chunks_of
from rdbkit.rdb.grammar.module_ids import split_module_id
from rdbkit.rdb.modules._fields import Fields

cdef enum:
    PART_BYTES = 1 << 20
    OBJECT_BYTES = 100  # Python uses about this much memory for each element.

LONG_LENGTHS = (b"\x80", b"\x81")  # A long string that is not compressed begins with one of these.


@cython.final
@cython.no_gc
cdef class Packed:
    """`checked` says that the bytes have passed every check, and so may be given to a server.

    `traits` and `elements` are known for a value that was read from a file, or checked.
    """

    def __init__(self, Encoding encoding not None, body):
        self.encoding, self.body = encoding, body

    cdef ValueWalker walker(self):
        cdef Head head = Head()
        head.encoding = &self.encoding.fields
        return ValueWalker(cursor_over(self.body), head)

    def check(self, Checker checker not None):
        """Raises Damaged unless a server can safely load the value."""
        cdef ValueWalker walker
        if not self.checked:
            walker = self.walker()
            checker.members.forget()  # A value that failed its check may have left members behind.
            checker.begin_key(walker.head)
            walker.walk(checker)
            checker.members.reset()
            if walker.cursor.peek(1):
                raise Damaged("bytes follow the end of the value")
            self.traits |= walker.head.traits
            self.elements, self.checked = walker.head.elements, True

    def decode(self):
        return next(self.parts(whole=True))

    def parts(self, bint whole=False, Decoder decoder=None):
        """Yields the value in parts of its own type, each with about a megabyte of the elements.

        A stream's counters and groups are in the last part.
        """
        cdef ValueWalker walker = self.walker()
        cdef Item text
        cdef size_t start
        if decoder is None:
            decoder = Decoder()
        decoder.head = walker.head
        walker.begin(decoder)
        if self.encoding.kind == KIND_MODULE:
            fields = b"".join(chunks_of(self.body))[walker.head.module_id_size:]
            yield values.ModuleValue(*split_module_id(walker.head.module_id), fields)
            return
        if self.encoding.kind == KIND_BITMAP:
            size = read_length(walker.cursor)
            yield values.Bitmap(size, walker.cursor.read_bytes(walker.first))
            return
        if self.encoding.kind == KIND_FOREIGN:
            name = walker.cursor.read_bytes(walker.first).decode("latin-1")
            yield values.ForeignValue(name, walker.cursor.read_bytes(walker.first))
            return
        if self.encoding.kind == KIND_STRING and not whole:
            if walker.cursor.peek(1) in LONG_LENGTHS and len(self.body) > PART_BYTES:
                yield from _pieces(walker.cursor)
                return
            read_string(walker.cursor, &text, walker.first, CONTENT)
            for start in range(0, spell(&text).size or 1, PART_BYTES):
                yield text.data[start:min(start + PART_BYTES, text.size)]
            return
        while walker.steps_left:
            if decoder.weight >= PART_BYTES and not whole:
                yield decoder.take()
            walker.step(decoder)
        walker.end(decoder)
        yield decoder.take()

    def stream_outline(self):
        """Returns the stream without its entries."""
        cdef ValueWalker walker = self.walker()
        cdef Decoder decoder = Decoder(walker.head)
        decoder.wants_content = False
        walker.walk(decoder)
        return decoder.take()

    def module_reader(self, bint keeps_bulk=True):
        """Returns the module's fields, for its decoder to read."""
        cdef ValueWalker walker = self.walker()
        walker.begin(Visitor())
        return Fields(walker.cursor, *split_module_id(walker.head.module_id), keeps_bulk)

    def module_id(self):
        """Returns the module's name and the version of its encoding."""
        fields = self.module_reader()
        return fields.module, fields.version


def _pieces(Cursor cursor):
    """Yields a string that is not compressed, without holding all of it."""
    left = cursor.read_size()
    while left:
        piece, size = bytearray(), min(left, PART_BYTES)
        while len(piece) < size:
            cursor.fill(1)
            piece += cursor.read_up_to(size - len(piece))
        left -= size
        yield bytes(piece)


def readable_part(Encoding encoding not None, bytes body not None):
    """Returns the elements of a truncated collection, up to the first element that cannot be read."""
    cdef Head head = Head()
    head.encoding = &encoding.fields
    cdef Decoder decoder = Decoder(head)
    cdef ValueWalker walker = ValueWalker(Cursor.over_stream(io.BytesIO(body)), head)
    with suppress(Error):
        walker.walk(decoder)
    part = decoder.take()
    if encoding.kind == KIND_STREAM and part.entries:
        part = values.Stream(part.entries, last_id=part.entries[-1].id)
    return part


def module_fields(bytes data not None):
    """Returns a module's tagged fields as a list, which is the same with or without compression."""
    cdef list fields = []
    cdef ValueWalker walker = ValueWalker(Cursor.over_bytes(data), Head())
    walker.walk_module_fields(fields)
    if walker.cursor.peek(1):
        raise Damaged("bytes follow the end of the module's data")
    return fields


cdef object stream_id(Id id):
    return values.StreamId(id.ms, id.seq)


cdef class Decoder(Visitor):
    """Builds the parts of a value. A subclass can leave elements out."""

    def __init__(self, Head head=None):
        self.head = head
        self.wants_content = True
        self.elements, self.mapping, self.deadlines = [], {}, {}

    cdef object take(self):
        cdef int kind = self.head.encoding.kind
        elements, mapping, deadlines = self.elements, self.mapping, self.deadlines
        self.elements, self.mapping, self.deadlines, self.weight = [], {}, {}, 0
        if kind == KIND_STRING:
            return elements[0]
        if kind == KIND_LIST:
            return elements
        if kind == KIND_SET:
            return values.ExpiringSet(elements, deadlines) if deadlines else set(elements)
        if kind == KIND_PATH_HASH:
            return values.PathHash(dict(elements))
        if kind == KIND_HASH:
            value = object.__new__(values.Hash)  # The constructor would look for text to convert.
            value.fields, value.expires_at_ms = mapping, deadlines
            return value
        if kind == KIND_ZSET:
            value = object.__new__(values.SortedSet)
            value.scores = mapping
            return value
        if kind == KIND_ARRAY:
            return values.Array(mapping, self.head.next_index)
        assert kind == KIND_STREAM
        stream = values.Stream() if self.stream is None else self.stream
        stream.entries = elements
        return stream

    cdef bytes keep(self, Item* item):
        data = item_bytes(item)
        self.weight += item.size + OBJECT_BYTES
        return data

    cdef int element(self, Item* item) except -1 with gil:
        self.elements.append(self.keep(item))

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 with gil:
        key = self.keep(name)
        self.mapping[key] = self.keep(value)
        if deadline != NO_DEADLINE:
            self.deadlines[key] = deadline

    cdef int member_deadline(self, Item* name, int64_t deadline) except -1 with gil:
        self.deadlines[self.keep(name)] = deadline

    cdef int path(self, Item* name) except -1 with gil:
        self.mapping = {}
        self.elements.append((self.keep(name), self.mapping))

    cdef int scored(self, Item* member, double score) except -1 with gil:
        self.mapping[self.keep(member)] = score

    cdef int slot(self, uint64_t index, Item* value) except -1 with gil:
        self.mapping[index] = self.keep(value)

    cdef int entry(self, Id id) except -1 with gil:
        self.entry_fields = []
        self.weight += OBJECT_BYTES
        self.elements.append(values.Entry(stream_id(id), self.entry_fields))

    cdef int entry_field(self, Item* name, Item* value) except -1 with gil:
        self.entry_fields.append((self.keep(name), self.keep(value)))

    cdef int stream_state(self, StreamState* state) except -1 with gil:
        self.stream = values.Stream(last_id=stream_id(state.last_id))
        if self.head.encoding.stream_version >= 2:
            self.stream.max_deleted_id = stream_id(state.max_deleted_id)
            self.stream.entries_added = state.entries_added

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 with gil:
        self.current = values.Group(
            name, stream_id(last_id), entries_read, values.pending_rows(), [], values.id_rows()
        )
        self.stream.groups.append(self.current)

    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 with gil:
        self.current.pending.add(id.ms, id.seq, delivered_at_ms, delivery_count)

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 with gil:
        self.owned_ids = values.id_rows()
        self.current.consumers.append(values.Consumer(name, seen_at_ms, active_at_ms, self.owned_ids))

    cdef int owned(self, Id id) except -1 with gil:
        self.owned_ids.add(id.ms, id.seq)

    cdef int nacked(self, Id id) except -1 with gil:
        self.current.nacked.add(id.ms, id.seq)

    cdef int idempotency(self, uint64_t duration_seconds, uint64_t max_size) except -1 with gil:
        self.stream.idempotency = values.Idempotency(duration_seconds, max_size)

    cdef int producer(self, bytes name) except -1 with gil:
        self.current = self.stream.idempotency.producers.setdefault(name, [])

    cdef int produced(self, bytes idempotent_id, Id id) except -1 with gil:
        self.current.append((idempotent_id, stream_id(id)))

    cdef int end_idempotency(self, uint64_t added, uint64_t duplicates) except -1 with gil:
        self.stream.idempotency.added, self.stream.idempotency.duplicates = added, duplicates
