"""Parses the values of an RDB. A value is walked in steps, so that a huge value is never held whole."""

cimport cython
from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from rdbkit.kernels._span cimport item_bytes, little32, little64, set_number, spell
from rdbkit.kernels._text cimport parse_canonical_integer, parse_double
from rdbkit.rdb.grammar._containers cimport close_entries, has_entry, open_entries, read_entry
from rdbkit.rdb.grammar._cursor cimport (
    CONTENT,
    NOTHING,
    SOUNDNESS,
    offset_of,
    read,
    read_count,
    read_kept_string,
    read_length,
    read_milliseconds,
    read_string,
)
from rdbkit.rdb.grammar._streams cimport walk_stream_node, walk_stream_tail
from rdbkit.rdb.grammar._visitor cimport (
    FAR_FIELD_TTL,
    FIELD_TTL,
    FLAW,
    KIND_HASH,
    KIND_SET,
    KIND_ZSET,
    LONG_ITEM,
    MEMBER_TTL,
    NO_DEADLINE,
    Layout,
)

from rdbkit.errors import Damaged
from rdbkit.kernels._doubles import array_text
from rdbkit.rdb.grammar.roaring import check_bitmap

LAST_REDIS_FIELD_DEADLINE = (1 << 48) - 1
cdef int64_t LAST_REDIS_DEADLINE = LAST_REDIS_FIELD_DEADLINE
cdef uint64_t NO_SUCH_INDEX = 0xFFFFFFFFFFFFFFFFULL

cdef enum:
    LONGEST_COMPACT = 64

cdef enum:
    PLAIN_NODE = 1
    PACKED_NODE = 2

cdef enum:
    SLOT_STRING
    SLOT_INTEGER
    SLOT_DOUBLE
    SLOT_SHORT_STRING


cdef inline double read_double(Cursor cursor) except? -1:
    cdef uint64_t bits = little64(read(cursor, 8))
    cdef double number
    memcpy(&number, &bits, 8)
    return number


cdef object bad_deadline(Head head, str problem):
    owner = "set member" if head.encoding.kind == KIND_SET else "hash field"
    return Damaged(f"a {owner}'s expiry time {problem}")


cdef inline void note_size(Head head, const Item* item) noexcept:
    if item.data != NULL and item.size > LONGEST_COMPACT:
        head.traits |= LONG_ITEM


cdef inline size_t size_of(Cursor cursor, const Item* item) noexcept:
    """Returns the size of the string that was just read, even if its content was skipped."""
    cdef Item number
    cdef size_t passed_over = cursor.passed_over
    cursor.passed_over = 0
    if passed_over or item.data != NULL:
        return passed_over or item.size
    set_number(&number, item.number)
    return spell(&number).size


@cython.final
@cython.no_gc
cdef class ValueWalker:
    """Walks the value of `head.encoding` at the cursor, and fills in the head's totals."""

    def __cinit__(self, Cursor cursor not None, Head head not None):
        self.cursor, self.head = cursor, head
        self.first, self.second = Buffer(), Buffer()

    cdef int walk(self, Visitor visitor) except -1:
        self.begin(visitor)
        while self.steps_left:
            self.step()
        return self.end()

    cdef int begin(self, Visitor visitor) except -1:
        cdef Head head = self.head
        cdef Layout layout = head.encoding.layout
        if visitor is not self.visitor:
            self.visitor = visitor
            self.want = CONTENT if visitor.wants_content else SOUNDNESS if visitor.strict else NOTHING
        head.elements = head.expiring_fields = head.traits = head.next_index = self.cursor.passed_over = 0
        self.steps_left = 1
        if layout == Layout.STRING:
            return 0
        head.last_field_deadline = 0
        if head.encoding.has_minimum:
            self.minimum_deadline = read_milliseconds(self.cursor)
            if self.minimum_deadline < 0:
                head.traits |= FLAW
                if visitor.strict:
                    raise Damaged(f"a {head.encoding.type}'s earliest expiry time is negative")
        if layout == Layout.MODULE:
            start = offset_of(self.cursor)
            head.module_id = read_length(self.cursor)
            head.module_id_size = offset_of(self.cursor) - start
        elif layout not in (Layout.ONE_CONTAINER, Layout.TTL_CONTAINER, Layout.BITMAP, Layout.FOREIGN):
            self.steps_left = read_count(self.cursor)
            visitor.expect_elements(self.steps_left)
            self.stream.started = False
        if layout == Layout.ARRAY:
            if not self.steps_left:
                raise Damaged("the array is empty")
            has_cursor = read_length(self.cursor)
            if has_cursor > 1:
                raise Damaged(f"the array's cursor flag is {has_cursor}, not 0 or 1")
            if has_cursor:
                head.next_index = read_length(self.cursor) + 1
        return 0

    cdef int step(self) except -1:
        """Walks one element, or one node of elements."""
        cdef Layout layout = self.head.encoding.layout
        self.steps_left -= 1
        if layout in (Layout.STRING, Layout.STRINGS):
            return self.step_element()
        if layout in (Layout.ONE_CONTAINER, Layout.NODES, Layout.TTL_CONTAINER):
            return self.step_container()
        if layout in (Layout.PAIRS, Layout.TTL_FIRST_PAIRS, Layout.TTL_LAST_PAIRS):
            return self.step_member() if self.head.encoding.kind == KIND_SET else self.step_pair()
        if layout in (Layout.BINARY_SCORES, Layout.TEXT_SCORES):
            return self.step_score()
        if layout == Layout.TAGGED_NODES:
            return self.step_tagged_node()
        if layout == Layout.STREAM:
            return walk_stream_node(self.cursor, self.head, self.visitor, self.first, &self.stream)
        if layout == Layout.ARRAY:
            return self.step_slot()
        if layout == Layout.PATHS:
            return self.step_path()
        self.head.elements = 1
        if layout != Layout.MODULE:
            return self.step_opaque()
        self.visitor.module(self.head, self.cursor)
        return self.walk_module_fields(None)

    cdef int end(self) except -1:
        if self.head.encoding.layout == Layout.STREAM:
            walk_stream_tail(self.cursor, self.head, self.visitor, self.first)
        if self.first.capacity + self.second.capacity > 1 << 20:
            self.first.shrink()
            self.second.shrink()
        return 0

    cdef int step_element(self) except -1:
        cdef Item item
        cdef bint unread = self.head.encoding.layout == Layout.STRING and self.visitor.skips_strings
        read_string(self.cursor, &item, self.first, SOUNDNESS if unread else self.want)
        self.head.elements += 1
        self.report_size(&item)
        if unread or self.want != CONTENT:
            return 0
        note_size(self.head, &item)
        return self.visitor.element(&item)

    cdef inline int report_size(self, const Item* item) except -1:
        if not self.visitor.wants_sizes:
            return 0
        return self.visitor.sized(self.head, item, size_of(self.cursor, item), 0)

    cdef int step_pair(self) except -1:
        cdef Item name, value
        cdef Layout layout = self.head.encoding.layout
        cdef int64_t deadline = NO_DEADLINE
        if layout == Layout.TTL_FIRST_PAIRS:
            deadline = self.read_relative_deadline()
        read_kept_string(self.cursor, &name, self.first, self.want)
        cdef size_t name_size = size_of(self.cursor, &name) if self.visitor.wants_sizes else 0
        if layout == Layout.TTL_LAST_PAIRS:
            read_kept_string(self.cursor, &value, self.second, self.want)
            deadline = read_milliseconds(self.cursor)
        else:
            read_string(self.cursor, &value, self.second, self.want)
        if self.visitor.wants_sizes:
            self.visitor.sized(self.head, &name, name_size, size_of(self.cursor, &value))
        note_size(self.head, &name)
        note_size(self.head, &value)
        return self.report_field(&name, &value, deadline)

    cdef int report_field(self, Item* name, Item* value, int64_t deadline) except -1:
        self.head.elements += 1
        if deadline != NO_DEADLINE:
            self.note_deadline(deadline)
        return self.visitor.field(name, value, deadline) if self.want == CONTENT else 0

    cdef inline int64_t read_relative_deadline(self) except? 0:
        cdef uint64_t stored = read_length(self.cursor)
        if not stored:
            return NO_DEADLINE
        if self.head.encoding.has_minimum:
            stored += <uint64_t>self.minimum_deadline - 1
        return <int64_t>stored if <int64_t>stored >= 0 else NO_DEADLINE - 1

    cdef int note_deadline(self, int64_t deadline) except -1:
        cdef Head head = self.head
        if deadline < 0:
            raise bad_deadline(head, "is negative")
        head.expiring_fields += 1
        head.last_field_deadline = max(head.last_field_deadline, deadline)
        head.traits |= MEMBER_TTL if head.encoding.kind == KIND_SET else FIELD_TTL
        head.traits |= FAR_FIELD_TTL if deadline > LAST_REDIS_DEADLINE else 0
        return 0

    cdef int step_member(self) except -1:
        """A set with TTLs is laid out as a hash with TTLs is, without the values."""
        cdef Item member
        cdef bint is_first = self.head.encoding.layout == Layout.TTL_FIRST_PAIRS
        cdef int64_t deadline = self.read_relative_deadline() if is_first else NO_DEADLINE
        read_kept_string(self.cursor, &member, self.first, self.want)
        if not is_first:
            deadline = read_milliseconds(self.cursor)
        self.report_size(&member)
        note_size(self.head, &member)
        return self.report_member(&member, deadline)

    cdef int report_member(self, Item* member, int64_t deadline) except -1:
        self.head.elements += 1
        if deadline != NO_DEADLINE:
            self.note_deadline(deadline)
        if self.want == CONTENT:
            self.visitor.element(member)
            if deadline != NO_DEADLINE:
                self.visitor.member_deadline(member, deadline)
        return 0

    cdef int step_path(self) except -1:
        """Walks a path, the number of its fields, and those fields with their values."""
        cdef Item name
        read_string(self.cursor, &name, self.first, self.want)
        if self.want == CONTENT:
            self.visitor.path(&name)
        self.cursor.passed_over = 0
        cdef uint64_t fields = read_count(self.cursor)
        if not fields:
            raise Damaged("a path has no fields")
        for _ in range(fields):
            self.step_pair()
        return 0

    cdef int step_opaque(self) except -1:
        """A bitmap is its size and a Roaring string. A foreign value is its format's name and its bytes."""
        cdef Item item
        if self.head.encoding.layout == Layout.FOREIGN:
            read_string(self.cursor, &item, self.first, SOUNDNESS)
            return read_string(self.cursor, &item, self.first, SOUNDNESS)
        size = read_length(self.cursor)
        if self.want == NOTHING:
            return read_string(self.cursor, &item, self.first, NOTHING)
        check_bitmap(size, self.cursor.read_bytes(self.first))
        return 0

    cdef int step_score(self) except -1:
        cdef Item member
        cdef double score
        cdef uint8_t size
        read_kept_string(self.cursor, &member, self.first, self.want)
        if self.head.encoding.layout == Layout.BINARY_SCORES:
            score = read_double(self.cursor)
        else:
            size = read(self.cursor, 1)[0]
            if size >= 253:
                score = NAN if size == 253 else INFINITY if size == 254 else -INFINITY
            else:
                parse_double(read(self.cursor, size), size, &score)
        if isnan(score):
            raise Damaged("a sorted set has a score that is not a number (NaN)")
        self.report_size(&member)
        note_size(self.head, &member)
        self.head.elements += 1
        return self.visitor.scored(&member, score) if self.want == CONTENT else 0

    cdef int step_tagged_node(self) except -1:
        cdef Item item
        cdef uint64_t tag = read_length(self.cursor)
        if tag == PACKED_NODE:
            return self.step_container()
        if tag != PLAIN_NODE:
            raise Damaged(f"a list node is of unknown kind {tag}")
        read_string(self.cursor, &item, self.first, CONTENT)
        if not spell(&item).size:
            raise Damaged("a plain list node is empty")
        self.visitor.node(item.size)
        self.head.elements += 1
        return self.visitor.element(&item)

    cdef int step_container(self) except -1:
        cdef Item blob, name, value
        cdef Entries entries
        cdef double score
        cdef Head head = self.head
        cdef Visitor visitor = self.visitor
        cdef bint reported = self.want == CONTENT
        read_string(self.cursor, &blob, self.first, CONTENT)
        open_entries(&entries, head.encoding.container, &blob, visitor.strict)
        visitor.node(blob.size)
        if head.encoding.layout == Layout.TTL_CONTAINER:
            self.walk_expiring_fields(&entries)
        elif head.encoding.kind == KIND_HASH or head.encoding.kind == KIND_ZSET:
            while has_entry(&entries):
                read_entry(&entries, &name)
                read_partner(&entries, &value)
                head.elements += 1
                if reported and head.encoding.kind == KIND_HASH:
                    visitor.field(&name, &value, NO_DEADLINE)
                elif reported:
                    if value.data == NULL:
                        score = value.number
                    else:
                        parse_double(value.data, value.size, &score)
                    visitor.scored(&name, score)
        else:
            while has_entry(&entries):
                read_entry(&entries, &value)
                head.elements += 1
                if reported:
                    visitor.element(&value)
        close_entries(&entries)
        head.traits |= entries.traits
        return 0

    cdef int walk_expiring_fields(self, Entries* entries) except -1:
        """Walks triples of field, value and expiry time (0 for none), which are sorted soonest first.

        A set has pairs of member and expiry time.
        """
        cdef bint is_set = self.head.encoding.kind == KIND_SET
        cdef Item name, value, deadline
        cdef uint64_t rank, previous_rank = 0
        while has_entry(entries):
            read_entry(entries, &name)
            if not is_set:
                read_partner(entries, &value)
            read_partner(entries, &deadline)
            if deadline.data != NULL and not parse_canonical_integer(
                deadline.data, deadline.size, &deadline.number
            ):
                raise bad_deadline(self.head, "is not a number")
            if deadline.number < 0:
                raise bad_deadline(self.head, "is negative")
            if is_set:
                self.report_member(&name, deadline.number or NO_DEADLINE)
                continue
            rank = <uint64_t>deadline.number - 1
            if rank < previous_rank:
                self.head.traits |= FLAW
                if self.visitor.strict:
                    raise Damaged("a hash's fields are not in the order of their expiry times")
            previous_rank = rank
            self.report_field(&name, &value, deadline.number or NO_DEADLINE)
        return 0

    cdef int step_slot(self) except -1:
        cdef Item value
        cdef bytes text
        set_number(&value, 0)
        cdef uint64_t index = read_length(self.cursor)
        cdef uint64_t tag = read_length(self.cursor)
        if index == NO_SUCH_INDEX:
            raise Damaged(f"the array index {index} is out of range")
        if tag == SLOT_STRING:
            read_string(self.cursor, &value, self.first, self.want)
        elif tag == SLOT_SHORT_STRING:
            read_string(self.cursor, &value, self.first, CONTENT)
            if spell(&value).size > 7:
                raise Damaged(f"a short array element has {value.size:,} bytes")
        elif tag == SLOT_INTEGER:
            set_number(&value, <int64_t>little64(read(self.cursor, 8)))
        elif tag == SLOT_DOUBLE:
            number = read_double(self.cursor)
            if self.want == CONTENT:
                text = array_text(number)
                value.data, value.size = text, len(text)
        else:
            raise Damaged(f"an array element is of unknown kind {tag}")
        self.head.elements += 1
        self.report_size(&value)
        return self.visitor.slot(index, &value) if self.want == CONTENT else 0

    cdef int walk_module_fields(self, list fields) except -1:
        """Walks a module's data. All modules write tagged fields, so no module needs to be understood."""
        cdef Item item
        cdef uint64_t tag, number
        while True:
            tag = read_length(self.cursor)
            if tag == MODULE_END:
                return 0
            if tag == MODULE_SIGNED or tag == MODULE_UNSIGNED:
                number = read_length(self.cursor)
            elif tag == MODULE_FLOAT:
                number = little32(read(self.cursor, 4))
            elif tag == MODULE_DOUBLE:
                number = little64(read(self.cursor, 8))
            elif tag == MODULE_STRING:
                read_string(self.cursor, &item, self.first, SOUNDNESS if fields is None else CONTENT)
            else:
                raise Damaged(f"module data has a field of unknown kind {tag}")
            if fields is not None:
                fields.append(item_bytes(&item) if tag == MODULE_STRING else (tag, number))


cdef inline int read_partner(Entries* entries, Item* item) except -1:
    if not has_entry(entries):
        raise Damaged("the last field or member has no value")
    return read_entry(entries, item)
