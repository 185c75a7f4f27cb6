"""Rewrites the values that mean nothing outside their own file, before any visitor sees them.

So the bytes of a value can always be copied to another file. These are the layouts that are rewritten:

    template (a record)  id, count, names, sorted by size and then by bytes
    names                0 and a listpack  |  1, a count and strings
    hash of a template   [names] a listpack of the id and the values  |  id or names, then the values
    Dragonfly's JSON     the text
    Dragonfly's TTLs     count, and for each: member, [value], seconds since February 2023 or -1 as a string
    KeyDB's TTLs         two aux fields after the key, for each member
"""

cimport cython

from rdbkit.kernels._buffer cimport drain_if_full, put_byte, put_little
from rdbkit.kernels._span cimport item_bytes, spell
from rdbkit.kernels._text cimport parse_canonical_integer
from rdbkit.rdb.grammar._containers cimport Entries, close_entries, has_entry, open_entries, read_entry
from rdbkit.rdb.grammar._cursor cimport CONTENT, NOTHING, read, read_count, read_length, read_string
from rdbkit.rdb.grammar._foreign cimport pass_foreign_value
from rdbkit.rdb.grammar._pack cimport end_listpack, put_entry, put_length, start_listpack
from rdbkit.rdb.grammar._values cimport ValueWalker
from rdbkit.rdb.grammar._visitor cimport KIND_HASH, LISTPACK, NO_DEADLINE, Layout, Visitor

from rdbkit.errors import Damaged
from rdbkit.io.inputs import Chunks
from rdbkit.rdb.grammar._pack import pack_length, pack_strings
from rdbkit.rdb.grammar.module_ids import module_id

cdef enum:
    COMPACT_FIELDS = 512
    LONGEST_COMPACT = 64
    TIME_AUX_BYTES = 22
    DRAGONFLY_EPOCH = 1675209600
    LAST_DRAGONFLY_SECOND = 0xFFFFFFFF

cdef enum:
    NAMES_IN_LISTPACK
    NAMES_AS_STRINGS

cdef bytes JSON_OPENING = pack_length(module_id("ReJSON-RL", 3), 5)
cdef bytes MEMBER_AUX = b"\xfa\x13keydb-subexpire-key"
cdef bytes TIME_AUX = b"\xfa\x14keydb-subexpire-when"


class UnknownTemplate(Damaged):
    """A hash names a template that the file has not defined."""


cdef Cursor cursor_over(object body):
    if isinstance(body, bytes):
        return Cursor.over_bytes(body)
    return Cursor.over_stream(Chunks(iter(body)), size=len(body))


@cython.final
cdef class Rewriter:
    """`templates` maps each ID to its field names. `forms` has the encodings of the results."""

    def __init__(self, Cursor cursor not None, dict templates not None, forms):
        self.cursor, self.templates, self.forms = cursor, templates, forms
        self.out, self.blob, self.scratch = Spool(), Buffer(), Buffer()

    cpdef object rewritten(self, Encoding stored):
        """Reads a value of that encoding, and returns its bytes in `self.encoding`."""
        cdef Layout layout = stored.layout
        if self.out.size or self.out.drained:  # The last value was damaged.
            self.out = Spool()
        if layout == Layout.TEMPLATE_CONTAINER:
            self.expand_container(None)
        elif layout == Layout.NAMES_AND_CONTAINER:
            self.expand_container(self.read_names(read_length(self.cursor)))
        elif layout == Layout.TEMPLATE_STRINGS:
            self.expand_strings(self.names_of(read_length(self.cursor)))
        elif layout == Layout.NAMES_AND_STRINGS:
            self.expand_strings(self.read_names(read_length(self.cursor)))
        elif layout == Layout.SECONDS_LAST_PAIRS:
            self.put_member_seconds(stored.kind == KIND_HASH)
        elif layout == Layout.JSON_TEXT:
            text, self.encoding = self.captured(stored), self.forms.module
            self.out.write(JSON_OPENING)
            self.out.write(text)
            put_byte(self.out, 0)
        else:
            data, self.encoding = self.captured(stored), self.forms.foreign
            self.out.write(pack_strings([stored.name.encode()]) + pack_length(len(data)))
            self.out.write(data)
        return self.out.finish()

    cdef tuple read_template(self):
        """Returns the ID and the field names."""
        number = read_length(self.cursor)
        return number, self.read_names(NAMES_AS_STRINGS)

    cdef tuple read_names(self, uint64_t format):
        cdef Item item
        cdef Entries entries
        cdef list names = []
        if format == NAMES_IN_LISTPACK:
            read_string(self.cursor, &item, self.scratch, CONTENT)
            open_entries(&entries, LISTPACK, &item, True)
            while has_entry(&entries):
                read_entry(&entries, &item)
                add_name(names, item_bytes(&item))
            close_entries(&entries)
        elif format == NAMES_AS_STRINGS:
            for _ in range(read_count(self.cursor)):
                add_name(names, self.cursor.read_bytes(self.scratch))
        else:
            raise Damaged(f"a hash template has its field names in the unknown format {format}")
        if not names:
            raise Damaged("a hash template has no fields")
        return tuple(names)

    cdef tuple names_of(self, uint64_t number):
        if (names := self.templates.get(number)) is None:
            raise UnknownTemplate(f"the hash uses template {number}, which the file does not define")
        return names

    cdef int expand_container(self, tuple names) except -1:
        """With `names`, the ID in the listpack is of another server, and is ignored."""
        cdef Item blob, value
        cdef Entries entries, start
        cdef bytes name
        cdef bint is_compact
        cdef Py_ssize_t count = 0
        read_string(self.cursor, &blob, self.scratch, CONTENT)
        open_entries(&entries, LISTPACK, &blob, True)
        if not has_entry(&entries):
            raise Damaged("the hash does not name its template")
        read_entry(&entries, &value)
        if names is None:
            if not is_number(&value) or value.number < 0:
                raise Damaged("the hash's template ID is not a number")
            names = self.names_of(value.number)
        start, is_compact = entries, len(names) <= COMPACT_FIELDS and len(names[-1]) <= LONGEST_COMPACT
        while has_entry(&entries):
            read_entry(&entries, &value)
            is_compact &= value.data == NULL or value.size <= LONGEST_COMPACT
            count += 1
        close_entries(&entries)
        if count != len(names):
            raise Damaged(f"the hash has {count:,} values, but its template has {len(names):,} fields")
        self.encoding = self.forms.small_hash if is_compact else self.forms.hash
        start_listpack(self.blob) if is_compact else put_length(self.out, count)
        for name in names:
            read_entry(&start, &value)
            spell(&value)
            if is_compact:
                put_entry(self.blob, name, len(name))
                put_entry(self.blob, value.data, value.size)
            else:
                put_length(self.out, len(name))
                self.out.write(name)
                self.put_plain(&value)
        if is_compact:
            end_listpack(self.blob, 2 * count)
            value.data, value.size = self.blob.data, self.blob.size
            self.put_plain(&value)
        return 0

    cdef int expand_strings(self, tuple names) except -1:
        cdef Item value
        cdef bytes name
        self.encoding = self.forms.hash
        put_length(self.out, len(names))
        for name in names:
            put_length(self.out, len(name))
            self.out.write(name)
            read_string(self.cursor, &value, self.scratch, CONTENT)
            self.put_plain(&value)
        return 0

    cdef int put_plain(self, Item* item) except -1:
        spell(item)
        put_length(self.out, item.size)
        self.out.stream(item.data, item.size)
        return drain_if_full(self.out)

    cdef int put_member_seconds(self, bint has_values) except -1:
        cdef Item item
        cdef int64_t deadline
        cdef uint64_t count = read_count(self.cursor)
        self.encoding = self.forms.expiring_hash if has_values else self.forms.expiring_set
        put_length(self.out, count)
        for _ in range(count):
            for _part in range(1 + has_values):
                read_string(self.cursor, &item, self.scratch, CONTENT)
                self.put_plain(&item)
            read_string(self.cursor, &item, self.scratch, CONTENT)
            if not is_number(&item) or not -1 <= item.number <= <int64_t>LAST_DRAGONFLY_SECOND:
                raise Damaged("a member's expiry time is not a number of seconds")
            deadline = NO_DEADLINE if item.number < 0 else 1000 * (item.number + DRAGONFLY_EPOCH)
            put_little(self.out, deadline, 8)
        return 0

    cdef object captured(self, Encoding stored):
        """Returns the value's own bytes."""
        cdef Item text
        self.cursor.start_capture(self.out)
        if stored.layout == Layout.JSON_TEXT:
            read_string(self.cursor, &text, self.scratch, NOTHING)
        else:
            pass_foreign_value(self.cursor, stored.layout, self.scratch)
        return self.cursor.end_capture()

    cdef dict read_member_deadlines(self):
        """Reads KeyDB's aux fields after a key. The result is empty if other records follow the key."""
        cdef dict deadlines = {}
        cdef Item when
        while self.cursor.peek(len(MEMBER_AUX)) == MEMBER_AUX:
            read(self.cursor, len(MEMBER_AUX))
            member = self.cursor.read_bytes(self.scratch)
            if read(self.cursor, TIME_AUX_BYTES)[:TIME_AUX_BYTES] != TIME_AUX:
                raise Damaged("KeyDB's TTL on a member has no time")
            read_string(self.cursor, &when, self.scratch, CONTENT)
            if not is_number(&when):
                raise Damaged("KeyDB's TTL on a member is not a number")
            deadlines[member] = max(when.number, 1)
        return deadlines

    cdef dict add_deadlines(self, Head head, dict deadlines):
        """Writes the deadlines into `head.body`. Returns those whose members exist."""
        cdef Head inner = Head()
        cdef Stamper stamper = Stamper(self, deadlines)
        inner.encoding, self.out = head.encoding, Spool()
        put_length(self.out, head.elements)
        ValueWalker(cursor_over(head.body), inner).walk(stamper)
        body = self.out.finish()
        if stamper.used:
            head.body, is_hash = body, head.encoding.kind == KIND_HASH
            expiring = self.forms.expiring_hash if is_hash else self.forms.expiring_set
            head.encoding = &(<Encoding?>expiring).fields
        return stamper.used


@cython.final
cdef class Stamper(Visitor):
    """Writes each member or field with its deadline."""

    cdef Rewriter rewriter
    cdef dict deadlines, used

    def __init__(self, Rewriter rewriter, dict deadlines):
        self.rewriter, self.deadlines, self.used, self.wants_content = rewriter, deadlines, {}, True

    cdef int element(self, Item* item) except -1 with gil:
        return self.field(item, NULL, NO_DEADLINE)

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 with gil:
        self.rewriter.put_plain(name)
        if value != NULL:
            self.rewriter.put_plain(value)
        member = item_bytes(name)
        if member in self.deadlines:
            deadline = self.used[member] = self.deadlines[member]
        return put_little(self.rewriter.out, deadline, 8)


cdef inline bint is_number(Item* item) noexcept:
    return item.data == NULL or parse_canonical_integer(item.data, item.size, &item.number)


cdef int add_name(list names, bytes name) except -1:
    if names and (len(name), name) <= (len(names[-1]), names[-1]):
        raise Damaged("the field names of a hash template are out of order")
    names.append(name)
    return 0
