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
    Id,
    Layout,
    encoding_of,
    precedes,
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


cdef inline double read_double(Cursor cursor) except? -7e77 nogil:
    cdef uint64_t bits = little64(read(cursor, 8))
    cdef double number
    memcpy(&number, &bits, 8)
    return number


cdef object bad_deadline(Head head, str problem):
    owner = "set member" if head.encoding.kind == KIND_SET else "hash field"
    return Damaged(f"a {owner}'s expiry time {problem}")


cdef inline void note_size(ValueWalker walker, const Item* item) noexcept nogil:
    if walker.want == CONTENT and item.data != NULL and item.size > LONGEST_COMPACT:
        walker.head.traits |= LONG_ITEM


cdef inline size_t size_of(Cursor cursor, const Item* item) noexcept nogil:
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

    cdef int walk(self, Visitor visitor) except -1 nogil:
        self.begin(visitor)
        if self.head.encoding.layout == Layout.STRING:
            self.steps_left = 0
            self.step_element(visitor, visitor.skips_strings)
        elif self.on_long_value is not None:
            self.walk_long(visitor)
        while self.steps_left:
            self.step(visitor)
        return self.end(visitor)

    cdef int walk_long(self, Visitor visitor) except -1 nogil:
        """`on_long_value` may take steps of its own. It returns the bytes to walk before the next call."""
        cdef uint64_t pause = offset_of(self.cursor) + self.long_bytes
        while self.steps_left:
            if offset_of(self.cursor) < pause:
                self.step(visitor)
            else:
                with gil:
                    pause = self.on_long_value()
                pause += offset_of(self.cursor)
        return 0

    cdef inline int begin(self, Visitor visitor) except -1 nogil:
        self.prepare(visitor)
        return 0 if self.head.encoding.layout == Layout.STRING else self.begin_collection(visitor, self.head)

    cdef inline int prepare(self, Visitor visitor) except -1 nogil:
        self.want = CONTENT if visitor.wants_content else SOUNDNESS if visitor.strict else NOTHING
        self.head.elements = self.head.expiring_fields = self.head.traits = self.head.next_index = 0
        self.cursor.passed_over, self.steps_left = 0, 1
        return 0

    cdef int resume(self, ValueWalker leader, Visitor visitor, uint64_t steps) except -1:
        """Prepares to walk a part of the value that `leader` is in, with totals of its own."""
        self.prepare(visitor)
        self.head.encoding, self.head.last_field_deadline = leader.head.encoding, 0
        self.steps_left, self.minimum_deadline, self.stream.started = steps, leader.minimum_deadline, False
        return 0

    cdef bint is_continued_by(self, ValueWalker part) noexcept:
        """The order of a stream's ids is the only rule that spans two parts."""
        if self.head.encoding.layout != Layout.STREAM:
            return True
        cdef Id first = part.stream.first_master_id
        if self.head.elements and not precedes(self.stream.last_live_id, first):
            return False
        return precedes(self.stream.master_id, first)

    cdef void add_part(self, ValueWalker part, uint64_t steps) noexcept:
        self.steps_left -= steps
        self.head.elements += part.head.elements
        self.head.expiring_fields += part.head.expiring_fields
        self.head.last_field_deadline = max(self.head.last_field_deadline, part.head.last_field_deadline)
        self.head.traits |= part.head.traits
        self.stream.master_id = part.stream.master_id
        if part.head.elements:
            self.stream.last_live_id = part.stream.last_live_id

    cdef int begin_collection(self, Visitor visitor, Head head) except -1 nogil:
        cdef Layout layout = head.encoding.layout
        cdef uint64_t start, has_cursor
        head.last_field_deadline = 0
        if head.encoding.has_minimum:
            self.minimum_deadline = read_milliseconds(self.cursor)
            if self.minimum_deadline < 0:
                head.traits |= FLAW
                if visitor.strict:
                    raise Damaged(f"a {encoding_of(head).type}'s earliest expiry time is negative")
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

    cdef int step(self, Visitor visitor) except -1 nogil:
        """Walks one element, or one node of elements."""
        cdef Layout layout = self.head.encoding.layout
        self.steps_left -= 1
        if layout in (Layout.STRING, Layout.STRINGS):
            return self.step_element(visitor, layout == Layout.STRING and visitor.skips_strings)
        if layout in (Layout.ONE_CONTAINER, Layout.NODES, Layout.TTL_CONTAINER):
            return self.step_container(self.head, visitor)
        if layout in (Layout.PAIRS, Layout.TTL_FIRST_PAIRS, Layout.TTL_LAST_PAIRS):
            if self.head.encoding.kind == KIND_SET:
                return self.step_member(visitor)
            return self.step_pair(visitor)
        if layout in (Layout.BINARY_SCORES, Layout.TEXT_SCORES):
            return self.step_score(visitor)
        if layout == Layout.TAGGED_NODES:
            return self.step_tagged_node(visitor)
        if layout == Layout.STREAM:
            return walk_stream_node(self.cursor, self.head, visitor, self.first, &self.stream)
        if layout == Layout.ARRAY:
            return self.step_slot(visitor)
        if layout == Layout.PATHS:
            return self.step_path(visitor)
        self.head.elements = 1
        if layout != Layout.MODULE:
            return self.step_opaque()
        visitor.module(self.head, self.cursor)
        return walk_fields(self, None, NOTHING if visitor.skims else SOUNDNESS)

    cdef inline int end(self, Visitor visitor) except -1 nogil:
        if self.head.encoding.layout == Layout.STREAM:
            walk_stream_tail(self.cursor, self.head, visitor, self.first)
        if self.first.capacity + self.second.capacity > 1 << 20:
            self.first.shrink()
            self.second.shrink()
        return 0

    cdef inline int step_element(self, Visitor visitor, bint unread) except -1 nogil:
        cdef Item item
        read_string(self.cursor, &item, self.first, SOUNDNESS if unread else self.want)
        self.head.elements += 1
        self.report_size(visitor, &item)
        if unread or self.want != CONTENT:
            return 0
        note_size(self, &item)
        return visitor.element(&item)

    cdef inline int report_size(self, Visitor visitor, const Item* item) except -1 nogil:
        if not visitor.wants_sizes:
            return 0
        return visitor.sized(self.head, item, size_of(self.cursor, item), 0)

    cdef int step_pair(self, Visitor visitor) except -1 nogil:
        cdef Item name, value
        cdef Layout layout = self.head.encoding.layout
        cdef int64_t deadline = NO_DEADLINE
        if layout == Layout.TTL_FIRST_PAIRS:
            deadline = self.read_relative_deadline()
        read_kept_string(self.cursor, &name, self.first, self.want)
        cdef size_t name_size = size_of(self.cursor, &name) if visitor.wants_sizes else 0
        if layout == Layout.TTL_LAST_PAIRS:
            read_kept_string(self.cursor, &value, self.second, self.want)
            deadline = read_milliseconds(self.cursor)
        else:
            read_string(self.cursor, &value, self.second, self.want)
        if visitor.wants_sizes:
            visitor.sized(self.head, &name, name_size, size_of(self.cursor, &value))
        note_size(self, &name)
        note_size(self, &value)
        return self.report_field(visitor, &name, &value, deadline)

    cdef inline int report_field(
        self, Visitor visitor, Item* name, Item* value, int64_t deadline
    ) except -1 nogil:
        self.head.elements += 1
        if deadline != NO_DEADLINE:
            self.note_deadline(deadline)
        return visitor.field(name, value, deadline) if self.want == CONTENT else 0

    cdef inline int64_t read_relative_deadline(self) except? -7777777 nogil:
        cdef uint64_t stored = read_length(self.cursor)
        if not stored:
            return NO_DEADLINE
        if self.head.encoding.has_minimum:
            stored += <uint64_t>self.minimum_deadline - 1
        return <int64_t>stored if <int64_t>stored >= 0 else NO_DEADLINE - 1

    cdef int note_deadline(self, int64_t deadline) except -1 nogil:
        if deadline < 0:
            raise bad_deadline(self.head, "is negative")
        self.head.expiring_fields += 1
        self.head.last_field_deadline = max(self.head.last_field_deadline, deadline)
        self.head.traits |= MEMBER_TTL if self.head.encoding.kind == KIND_SET else FIELD_TTL
        self.head.traits |= FAR_FIELD_TTL if deadline > LAST_REDIS_DEADLINE else 0
        return 0

    cdef int step_member(self, Visitor visitor) except -1 nogil:
        """A set with TTLs is laid out as a hash with TTLs is, without the values."""
        cdef Item member
        cdef bint is_first = self.head.encoding.layout == Layout.TTL_FIRST_PAIRS
        cdef int64_t deadline = self.read_relative_deadline() if is_first else NO_DEADLINE
        read_kept_string(self.cursor, &member, self.first, self.want)
        if not is_first:
            deadline = read_milliseconds(self.cursor)
        self.report_size(visitor, &member)
        note_size(self, &member)
        return self.report_member(visitor, &member, deadline)

    cdef int report_member(self, Visitor visitor, Item* member, int64_t deadline) except -1 nogil:
        self.head.elements += 1
        if deadline != NO_DEADLINE:
            self.note_deadline(deadline)
        if self.want == CONTENT:
            visitor.element(member)
            if deadline != NO_DEADLINE:
                visitor.member_deadline(member, deadline)
        return 0

    cdef int step_path(self, Visitor visitor) except -1 nogil:
        """Walks a path, the number of its fields, and those fields with their values."""
        cdef Item name
        read_string(self.cursor, &name, self.first, self.want)
        if self.want == CONTENT:
            visitor.path(&name)
        self.cursor.passed_over = 0
        cdef uint64_t fields = read_count(self.cursor)
        if not fields:
            raise Damaged("a path has no fields")
        for _ in range(fields):
            self.step_pair(visitor)
        return 0

    cdef int step_opaque(self) except -1 with gil:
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

    cdef int step_score(self, Visitor visitor) except -1 nogil:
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
        self.report_size(visitor, &member)
        note_size(self, &member)
        self.head.elements += 1
        return visitor.scored(&member, score) if self.want == CONTENT else 0

    cdef int step_tagged_node(self, Visitor visitor) except -1 nogil:
        cdef Item item
        cdef uint64_t tag = read_length(self.cursor)
        if tag == PACKED_NODE:
            return self.step_container(self.head, visitor)
        if tag != PLAIN_NODE:
            raise Damaged(f"a list node is of unknown kind {tag}")
        read_string(self.cursor, &item, self.first, CONTENT)
        if not spell(&item).size:
            raise Damaged("a plain list node is empty")
        visitor.node(item.size)
        self.head.elements += 1
        return visitor.element(&item)

    cdef int step_container(self, Head head, Visitor visitor) except -1 nogil:
        cdef Item blob, name, value
        cdef Entries entries
        cdef double score
        cdef bint reported = self.want == CONTENT
        if visitor.skims:
            return read_string(self.cursor, &blob, self.first, NOTHING)
        read_string(self.cursor, &blob, self.first, CONTENT)
        open_entries(&entries, head.encoding.container, &blob, visitor.strict)
        visitor.node(blob.size)
        if head.encoding.layout == Layout.TTL_CONTAINER:
            self.walk_expiring_fields(visitor, &entries)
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

    cdef int walk_expiring_fields(self, Visitor visitor, Entries* entries) except -1 nogil:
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
                self.report_member(visitor, &name, deadline.number or NO_DEADLINE)
                continue
            rank = <uint64_t>deadline.number - 1
            if rank < previous_rank:
                self.head.traits |= FLAW
                if visitor.strict:
                    raise Damaged("a hash's fields are not in the order of their expiry times")
            previous_rank = rank
            self.report_field(visitor, &name, &value, deadline.number or NO_DEADLINE)
        return 0

    cdef int step_slot(self, Visitor visitor) except -1 with gil:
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
        self.report_size(visitor, &value)
        return visitor.slot(index, &value) if self.want == CONTENT else 0

    cdef int walk_module_fields(self, list fields) except -1 nogil:
        """Walks a module's data. All modules write tagged fields, so no module needs to be understood."""
        return walk_fields(self, fields, SOUNDNESS if fields is None else CONTENT)


cdef int walk_fields(ValueWalker walker, list fields, Want want) except -1 nogil:
    cdef Item item
    cdef uint64_t tag, number = 0
    while True:
        tag = read_length(walker.cursor)
        if tag == MODULE_END:
            return 0
        if tag == MODULE_SIGNED or tag == MODULE_UNSIGNED:
            number = read_length(walker.cursor)
        elif tag == MODULE_FLOAT:
            number = little32(read(walker.cursor, 4))
        elif tag == MODULE_DOUBLE:
            number = little64(read(walker.cursor, 8))
        elif tag == MODULE_STRING:
            read_string(walker.cursor, &item, walker.first, want)
        else:
            raise Damaged(f"module data has a field of unknown kind {tag}")
        if fields is not None:
            with gil:
                fields.append(item_bytes(&item) if tag == MODULE_STRING else (tag, number))


cdef inline int read_partner(Entries* entries, Item* item) except -1 nogil:
    if not has_entry(entries):
        raise Damaged("the last field or member has no value")
    return read_entry(entries, item)
