"""Parses an RDB between its header and its checksum.

    record = opcode and payload  |  [deadline] [idle | frequency] [no-evict] [metadata] type, key, value
"""

cimport cython
from libc.stdint cimport INT64_MAX, uint32_t

from rdbkit.kernels._span cimport Item, item_bytes, left_in, little32, signed_little, spell
from rdbkit.rdb.grammar._cursor cimport (
    CONTENT,
    NOTHING,
    SHORT_STRING_BYTES,
    after_short_string,
    offset_of,
    read,
    read_count,
    read_kept_string,
    read_length,
    read_milliseconds,
    read_string,
)
from rdbkit.rdb.grammar._rewrite cimport cursor_over
from rdbkit.rdb.grammar._visitor cimport (
    KIND_HASH,
    KIND_MODULE,
    KIND_SET,
    KIND_STREAM,
    NO_DEADLINE,
    UNCOMPRESSED,
    Encoding,
    Layout,
    encoding_of,
    has_metadata,
    is_opaque,
)

from rdbkit.errors import Damaged, Error
from rdbkit.kernels._buffer import chunks_of
from rdbkit.rdb.grammar._rewrite import UnknownTemplate
from rdbkit.rdb.grammar.module_ids import key_metadata, split_module_id
from rdbkit.values import Function, ModuleAux


cdef enum:
    LAST_DB = 0x7FFFFFFF
    KEYDB_VERSION = 9
    AUX_CODE = 0xFA

cdef enum:  # These are Dragonfly's flags on a key.
    STICKY = 1
    HAS_MEMCACHED_FLAGS = 2


@cython.final
cdef class Walker:
    """Walks the records, reports them to `visitor`, and notes in `facts` what a server needs to load them."""

    def __init__(
        self, Cursor cursor, dialect, facts, Visitor visitor not None, KeyFilter selection=None, db=0
    ):
        self.cursor, self.dialect, self.facts, self.visitor = cursor, dialect, facts, visitor
        self.selection = selection or None
        self.skipper = Visitor()
        for code, encoding in enumerate(dialect.encoding_table(facts.version)):
            if encoding is not None:
                self.encodings[code] = &(<Encoding?>encoding).fields
        self.opcodes[:] = dialect.opcode_table(facts.version)
        self.may_be_keydb, self.learns_templates = facts.version == KEYDB_VERSION, True
        self.head = Head()
        self.head.db, self.head.metadata = db, ()
        self.values = ValueWalker(cursor, self.head)
        self.key_scratch, self.scratch, self.spool = Buffer(), Buffer(), Spool()
        self.clear_head()

    def advance(self, uint64_t budget):
        """Walks whole records for at least `budget` bytes. Returns False after the end opcode."""
        cdef uint64_t start = offset_of(self.cursor)
        try:
            while self.head_started or offset_of(self.cursor) - start < budget:
                if not self.walk_record():
                    return False
        except Error as error:
            if error.key is None and self.in_value:
                error.key = item_bytes(&self.head.key)
            if error.offset is None:
                error.offset = self.head.offset
            raise
        finally:
            self.note_module_use()
        return True

    def jump(self, uint64_t offset, uint64_t db):
        """Continues from the record at `offset`. This also works after an error."""
        self.cursor.capture = None
        if self.spool.size or self.spool.drained:
            self.spool = Spool()
        self.cursor.seek(offset)
        self.head.db = db
        self.clear_head()

    @property
    def record_offset(self):
        """This is the offset of the latest record, even if that record is incomplete."""
        return self.head.offset

    @property
    def db(self):
        return self.head.db

    cdef Rewriter rewriter(self):
        if self.own_rewriter is None:
            self.own_rewriter = Rewriter(self.cursor, self.facts.templates, self.dialect.plain_forms)
        return self.own_rewriter

    cdef inline int clear_head(self) except -1 nogil:
        self.head.deadline = NO_DEADLINE
        self.head.idle_seconds = self.head.frequency = -1
        self.head_started = self.in_value = self.head.no_evict = self.has_memcached_flags = False
        if has_metadata(self.head):
            with gil:
                self.head.metadata = ()
        return 0

    cdef inline int walk_record(self) except -1 nogil:
        if not self.head_started:
            self.head.offset = offset_of(self.cursor)
        cdef uint8_t code = read(self.cursor, 1)[0]
        if self.opcodes[code] == KEY:
            self.walk_key(self.head, code)
        elif self.opcodes[code] == END:
            return False
        elif not self.walk_prefix(code):
            self.walk_rare_record(code, <Opcode>self.opcodes[code])
        return True

    cdef int walk_up_to(self, uint64_t offset) except -1 nogil:
        while offset_of(self.cursor) < offset and self.walk_record():
            pass
        return 0

    cdef uint64_t skim_short_keys(self, size_t margin) noexcept nogil:
        """Steps over short strings with short names, of which there can be billions. Returns their number."""
        cdef const uint8_t* at = self.cursor.window.at
        cdef const uint8_t* after
        cdef uint64_t count = 0
        while <size_t>(self.cursor.window.end - at) >= margin + 10 + 2 * SHORT_STRING_BYTES:
            after = at + 9 if self.opcodes[at[0]] == DEADLINE_MS else at
            if self.opcodes[after[0]] != KEY or self.encodings[after[0]].layout != Layout.STRING:
                break
            after = after_short_string(after + 1)
            after = after if after == NULL else after_short_string(after)
            if after == NULL or after[0] == AUX_CODE:
                break
            at, count = after, count + 1
        self.cursor.window.at = at
        return count

    cdef bint skim_key(self) except -1 nogil:
        """Steps over a key. Returns False for a record that depends on others, or that others depend on."""
        cdef uint8_t code = read(self.cursor, 1)[0]
        while self.opcodes[code] != KEY:
            if not self.walk_prefix(code):
                return False
            code = read(self.cursor, 1)[0]
        self.head.encoding = self.encodings[code]
        if self.head.encoding.layout > Layout.FOREIGN:
            return False
        read_string(self.cursor, &self.head.key, self.key_scratch, NOTHING)
        if self.head.encoding.layout == Layout.STRING:
            read_string(self.cursor, &self.head.key, self.key_scratch, NOTHING)
        else:
            self.values.walk(self.visitor)
        # KeyDB has the TTLs of a key's members in aux fields after it.
        return not left_in(&self.cursor.window) or self.cursor.window.at[0] != AUX_CODE

    cdef inline bint walk_prefix(self, uint8_t code) except -1 nogil:
        """Walks what only describes the next key or its slot. Returns False for any other record."""
        cdef uint8_t opcode = self.opcodes[code]
        if opcode == DEADLINE_MS:
            self.head.deadline, self.head_started = read_milliseconds(self.cursor), True
        elif opcode == IDLE:
            self.head.idle_seconds = min(read_length(self.cursor), <uint64_t>INT64_MAX)
            self.head_started = True
        elif opcode == FREQUENCY:
            self.head.frequency, self.head_started = read(self.cursor, 1)[0], True
        elif opcode == DEADLINE_SECONDS or opcode == NO_EVICT or opcode == SLOT_INFO:
            self.walk_rare_prefix(code)
        else:
            return False
        return True

    cdef int walk_rare_prefix(self, uint8_t code) except -1 nogil:
        if not self.noted[code]:
            self.noted[code] = True
            with gil:
                self.facts.opcodes.add(<Opcode>self.opcodes[code])
        if self.opcodes[code] == DEADLINE_SECONDS:
            self.head.deadline, self.head_started = 1000 * signed_little(read(self.cursor, 4), 4), True
        elif self.opcodes[code] == NO_EVICT:
            self.head.no_evict = self.head_started = True
        else:
            for _ in range(3):
                read_length(self.cursor)
        return 0

    cdef inline int walk_key(self, Head head, uint8_t code) except -1 nogil:
        head.encoding, head.stored_code = self.encodings[code], code
        read_kept_string(self.cursor, &head.key, self.key_scratch, CONTENT)
        spell(&head.key)
        if not head.key.size:
            self.refuse_zeros(code)
        self.in_value = True
        self.is_selected = self.selection is None or self.selection.admits(
            head.db, head.encoding.kind, head.key.data, head.key.size
        )
        if self.is_selected:
            self.walk_value(head, self.visitor, code)
        else:
            self.walk_value(head, self.skipper, code)
        return self.clear_head()

    cdef int walk_value(self, Head head, Visitor visitor, uint8_t code) except -1 nogil:
        cdef int kind = head.encoding.kind
        if head.encoding.layout > Layout.FOREIGN:
            if not self.walk_rewritten(visitor):
                return 0
        elif visitor.wants_body or (visitor.wants_module_body and is_opaque(head)):
            self.walk_captured(visitor)
        else:
            visitor.begin_key(head)
            head.span.at = self.cursor.window.at
            self.values.walk(visitor)
            head.span.end = self.cursor.window.at
            head.traits |= UNCOMPRESSED if visitor.wants_span and not self.cursor.saw_compression else 0
        if self.may_be_keydb and (not left_in(&self.cursor.window) or self.cursor.window.at[0] == AUX_CODE):
            self.walk_member_deadlines(visitor)
        if self.has_memcached_flags and visitor is self.visitor:
            with gil:
                self.facts.uncarried.lose("memcached_flags", item_bytes(&head.key))
        head.size = offset_of(self.cursor) - head.offset

        if not self.noted[code] or head.traits & ~self.noted_traits or has_metadata(head):
            self.note_key(code)
        if kind == KIND_MODULE:
            self.note_module_key()
        if head.elements or kind == KIND_STREAM or kind == KIND_MODULE:
            return visitor.end_key(head)
        with gil:
            self.facts.empty_keys += 1
        return visitor.drop_key(head)

    cdef int walk_captured(self, Visitor visitor) except -1 with gil:
        visitor.begin_key(self.head)
        self.cursor.start_capture(self.spool)
        self.values.walk(visitor)
        self.head.body = self.cursor.end_capture()
        self.head.traits |= 0 if self.cursor.saw_compression else UNCOMPRESSED
        return 0

    cdef bint walk_rewritten(self, Visitor visitor) except -1 with gil:
        """Returns False for a hash that was stepped over."""
        cdef Head head = self.head
        cdef Rewriter rewriter = self.rewriter()
        try:
            head.body = rewriter.rewritten(encoding_of(head))
        except UnknownTemplate:
            if self.orphans is None or head.encoding.layout != Layout.TEMPLATE_CONTAINER:
                raise
            self.orphans[head.offset] = item_bytes(&head.key), offset_of(self.cursor)
            return False
        head.encoding = &rewriter.encoding.fields
        visitor.begin_key(head)
        try:
            ValueWalker(cursor_over(head.body), head).walk(visitor)
        except Error as error:
            error.offset = None  # That offset is in the rewritten bytes.
            raise
        head.traits |= UNCOMPRESSED
        return True

    cdef int walk_member_deadlines(self, Visitor visitor) except -1 with gil:
        """KeyDB keeps the TTL of a deleted member. Only a visitor that has the body is spared those."""
        cdef Head head = self.head
        cdef Item name
        cdef bytes member
        cdef dict deadlines = self.rewriter().read_member_deadlines()
        if not (deadlines and head.elements):
            return 0
        self.facts.keys_with_keydb_ttls += 1
        if head.encoding.kind != KIND_HASH and head.encoding.kind != KIND_SET:
            if visitor is self.visitor:
                self.facts.uncarried.lose("sorted_set_ttls", item_bytes(&head.key))
            return 0
        if visitor.wants_body:
            deadlines = self.own_rewriter.add_deadlines(head, deadlines)
        for member, deadline in deadlines.items():
            self.values.note_deadline(deadline)
            if visitor.wants_content:
                name.data, name.size = member, len(member)
                visitor.member_deadline(&name, deadline)
        return 0

    cdef int refuse_zeros(self, uint8_t code) except -1 with gil:
        """Zero bytes parse as empty keys with empty values. An undamaged file never has two in a row."""
        if code == 0 and not self.head_started and self.cursor.peek(4) == bytes(4):
            raise Damaged("there is a run of zero bytes where a record should be")
        return 0

    cdef int note_key(self, uint8_t code) except -1 with gil:
        cdef Head head = self.head
        key = item_bytes(&head.key)
        self.noted[code] = True
        self.noted_traits |= head.traits
        traits = head.traits & ~UNCOMPRESSED  # That one depends on the visitor, and is no fact of the file.
        self.facts.note_key(key, head.offset, <Encoding>self.encodings[code].owner, traits)
        for metadata in head.metadata:
            self.facts.note_metadata(metadata)
        return 0

    cdef int note_module_key(self) except -1 nogil:
        if self.module_id != self.head.module_id:
            self.note_module_use()
        self.module_id, self.module_keys = self.head.module_id, self.module_keys + 1
        self.module_bytes += self.head.size
        return 0

    cdef int note_module_use(self) except -1 with gil:
        if self.module_keys:
            use = self.facts.use_of(*split_module_id(self.module_id))
            use.keys, use.bytes = use.keys + self.module_keys, use.bytes + self.module_bytes
            self.module_keys = self.module_bytes = 0
        return 0

    cdef int walk_rare_record(self, uint8_t code, Opcode opcode) except -1 with gil:
        cdef Cursor cursor = self.cursor
        cdef uint64_t number
        if opcode == UNKNOWN:
            offset = offset_of(cursor) - 1
            raise self.dialect.unknown_record(code, self.facts.version, offset, cursor.peek(128))
        self.facts.opcodes.add(opcode)
        self.note_module_use()  # The facts list modules in the order of the file.
        if opcode == SELECT_DB:
            number = read_length(cursor)
            if number > LAST_DB:
                raise Damaged(f"the database number {number:,} is out of range")
            self.head.db = number
            self.facts.databases.add(number)
        elif opcode == RESIZE_DB:
            number = read_length(cursor)
            self.facts.note_sizes(self.head.db, number, read_length(cursor))
            self.visitor.expect_keys(number)
        elif opcode == KEY_METADATA:
            self.walk_metadata()
        elif opcode == KEY_FLAGS:
            self.walk_key_flags()
        elif opcode == TEMPLATE:
            self.walk_template()
        elif opcode == SEARCH_IDS:
            self.walk_search_ids()
        elif opcode == AUX:
            name = cursor.read_bytes(self.scratch)
            self.facts.note_aux(name, cursor.read_bytes(self.scratch))
        elif opcode == MODULE_AUX:
            self.walk_module_aux()
        elif opcode == FUNCTION:
            self.report_extra(Function(cursor.read_bytes(self.scratch)))
        elif opcode == DRAFT_FUNCTION:
            self.walk_draft_function()
        elif opcode == SLOT_IMPORT:
            cursor.read_bytes(self.scratch)
            for _ in range(read_count(cursor)):
                read_length(cursor)
                read_length(cursor)
        else:
            read_length(cursor)
        return 0

    cdef int walk_key_flags(self) except -1:
        """Dragonfly never evicts a sticky key, so that flag is the no-evict mark."""
        cdef uint32_t flags = little32(read(self.cursor, 4))
        if flags & ~(STICKY | HAS_MEMCACHED_FLAGS):
            raise Damaged(f"a key has the unknown flags 0x{flags:x}")
        self.has_memcached_flags = flags & HAS_MEMCACHED_FLAGS and little32(read(self.cursor, 4)) != 0
        self.head.no_evict, self.head_started = flags & STICKY != 0, True
        self.facts.has_sticky_keys |= self.head.no_evict
        return 0

    cdef int walk_template(self) except -1:
        number, names = self.rewriter().read_template()
        if self.learns_templates and self.facts.templates.setdefault(number, names) is not names:
            raise Damaged(f"the hash template {number} is defined twice")
        return 0

    cdef int walk_search_ids(self) except -1:
        """Skips the numbers that a search index of Dragonfly has given to keys."""
        read_length(self.cursor)
        self.cursor.read_bytes(self.scratch)
        for _ in range(read_count(self.cursor)):
            self.cursor.read_bytes(self.scratch)
            read_length(self.cursor)
        return 0

    cdef int report_extra(self, record) except -1:
        self.facts.note_extra(record, offset_of(self.cursor) - self.head.offset)
        self.visitor.extra(record)
        return 0

    cdef bytes read_module_fields(self):
        self.cursor.start_capture(self.spool)
        self.values.walk_module_fields(None)
        return b"".join(chunks_of(self.cursor.end_capture()))

    cdef int walk_module_aux(self) except -1:
        name, version = split_module_id(read_length(self.cursor))
        tag = read_length(self.cursor)
        when = read_length(self.cursor)
        if tag != 2 or when not in (1, 2):
            raise Damaged(f"the data of module {name} does not say when it is to be loaded")
        return self.report_extra(ModuleAux(name, version, when == 2, self.read_module_fields()))

    cdef int walk_draft_function(self) except -1:
        """Reads a function from a 7.0 release candidate, which stored its name and engine separately."""
        name = self.cursor.read_bytes(self.scratch)
        engine = self.cursor.read_bytes(self.scratch)
        if read_length(self.cursor):
            self.cursor.read_bytes(self.scratch)  # Skip the description, which no release keeps.
        code = self.cursor.read_bytes(self.scratch)
        return self.report_extra(Function(b"#!" + engine.lower() + b" name=" + name + b"\n" + code))

    cdef int walk_metadata(self) except -1:
        cdef list found = []
        for _ in range(read_count(self.cursor)):
            spec = little32(read(self.cursor, 4))
            found.append(key_metadata(spec, self.read_module_fields()))
        self.head.metadata, self.head_started = tuple(found), True
        cdef uint8_t code = read(self.cursor, 1)[0]
        if self.opcodes[code] != KEY:
            raise Damaged("key metadata is not followed by its key")
        return self.walk_key(self.head, code)
