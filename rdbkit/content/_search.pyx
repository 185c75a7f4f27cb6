"""Searches each key while it is walked. A Searcher carries nothing from key to key but its totals."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr

from rdbkit.content._armour cimport may_have_layers
from rdbkit.kernels._buffer cimport Buffer, put, put_byte, room
from rdbkit.kernels._span cimport Item, Span, item_bytes, left_in, only_bytes, span_at, spell
from rdbkit.rdb.grammar._values cimport ValueWalker
from rdbkit.rdb.grammar._visitor cimport (
    KIND_LIST, KIND_STRING, Head, Id, Visitor, encoding_of, has_metadata, is_opaque
)
from rdbkit.rdb.read._packed cimport Packed
from rdbkit.rdb.read._records cimport Record

from rdbkit.content.findings import Gaps, Match, Place, Unsearched
from rdbkit.content.layers import Gap, Unwrapper
from rdbkit.content.module_texts import opaque_texts, string_fields


cdef extern from "<string.h>" nogil:
    void* memmem(const void* text, size_t size, const void* wanted, size_t wanted_size)


COMMONEST_FIRST = b'etaoinsr":,0123456789lcdumhpgfy -._{}bvkw/xjqz'


cdef bint is_text(bytes data) except -1:
    return data.decode("utf-8", "surrogateescape").isprintable()


@cython.final
cdef class Matcher:
    """After a match, `hit` has the encodings, the text and the span. Otherwise `gap` may be set."""

    cdef tuple required
    cdef Buffer rarest  # This has one byte of each required text.
    cdef uint8_t run_table[256]
    cdef size_t shortest, run_size
    cdef bint folds, decodes, admits_numbers
    cdef object find
    cdef Buffer scratch
    cdef tuple hit
    cdef readonly object gap
    cdef bint is_opaque

    def __init__(self, pattern, *, bint decodes):
        self.required, self.folds = only_bytes(pattern.required_texts), pattern.ignores_case
        self.decodes = decodes
        self.find = None if pattern.is_one_literal else pattern.compiled()
        rarity = (COMMONEST_FIRST + bytes(range(256))).index
        self.rarest = Buffer()
        for text in self.required:
            put_byte(self.rarest, max(text, key=rarity, default=0))
        self.shortest = min(map(len, self.required))
        self.admits_numbers = not all([text.strip(b"-0123456789") for text in self.required])
        table, self.run_size = pattern.required_run
        for code, is_member in enumerate(table[:256]):
            self.run_table[code] = is_member
        self.scratch = Buffer()

    def finds(self, bytes data not None):
        return self.look(data, len(data))

    cdef inline bint has_required_run(self, const uint8_t* data, size_t size) noexcept nogil:
        """Each place is tried from its end, so that one byte outside the class rules out a whole stretch."""
        cdef const uint8_t* table = self.run_table
        cdef size_t start = 0, known = 0, at
        while start + self.run_size <= size:
            at = start + self.run_size
            while at > known and table[data[at - 1]]:
                at -= 1
            if at == known:
                return True
            start, known = at, start + self.run_size
        return False

    cdef inline bint has_required_text(
        self, const uint8_t* data, size_t size, Buffer scratch
    ) except -1 nogil:
        cdef size_t at
        cdef Span wanted
        cdef uint8_t* lowered
        if size < self.shortest or (self.run_size and not self.has_required_run(data, size)):
            return False
        if not self.shortest:
            return True
        if self.folds:
            scratch.size = 0
            lowered = room(scratch, size)
            for at in range(size):
                lowered[at] = data[at] | (<uint8_t>(data[at] - 65) < 26) << 5
            data = lowered
        for at in range(self.rarest.size):
            if memchr(data, self.rarest.data[at], size) != NULL:
                wanted = span_at(self.required, at)
                if memmem(data, size, wanted.at, left_in(&wanted)) != NULL:
                    return True
        return False

    cdef inline bint suspects(self, Item* item, Buffer scratch) except -1 nogil:
        """Returns False for most items that `look` would find nothing in. Any thread may call this."""
        if item.data == NULL and not self.admits_numbers:
            return False
        spell(item)
        if self.has_required_text(item.data, item.size, scratch):
            return True
        return self.decodes and may_have_layers(item.data, item.size, scratch)

    cdef bint matches(self, bytes text, tuple encodings) except -1:
        if self.find is None:
            start = text.find(self.required[0])
            end = start + self.shortest
        else:
            start, end = self.find(text)
        if start < 0:
            return False
        self.hit = encodings, text, start, end
        return True

    cdef inline bint look(self, const uint8_t* data, size_t size) except -1:
        self.is_opaque = False
        if self.gap is not None:
            self.gap = None
        if self.has_required_text(data, size, self.scratch) and self.matches(data[:size], ()):
            return True
        return self.decodes and may_have_layers(data, size, self.scratch) and self.look_inside(data[:size])

    cdef bint look_inside(self, bytes data) except -1:
        cdef bytes text
        unwrapper = Unwrapper(len(data))
        for text, encodings in unwrapper.texts(data):
            if self.has_required_text(text, len(text), self.scratch) and self.matches(text, encodings):
                return True
        self.gap, self.is_opaque = unwrapper.gap, unwrapper.is_opaque and unwrapper.gap is None
        return False

    cdef int sharpen(self) except -1:
        """A match among the bytes of a serialisation reads better as a match in one of its strings."""
        encodings, outer, _, _ = self.hit
        if self.decodes and not is_text(outer):
            for text, inner in Unwrapper(len(outer)).texts(outer, encodings):
                if is_text(text) and self.matches(text, inner):
                    break


@cython.final
cdef class Screen(Visitor):
    """Helps a Searcher, by listing the keys that need a closer look and counting the others."""

    cdef Matcher matcher
    cdef Buffer scratch, offsets
    cdef bint is_suspect
    cdef uint64_t cleared_keys

    def __init__(self, Matcher matcher not None):
        self.matcher, self.scratch, self.offsets, self.wants_content = matcher, Buffer(), Buffer(), True

    cdef int begin_key(self, Head head) except -1 nogil:
        self.is_suspect = is_opaque(head)

    cdef int resume_key(self, Head head) except -1:
        self.is_suspect = False

    cdef int end_key(self, Head head) except -1 nogil:
        self.element(&head.key)
        self.cleared_keys += not self.is_suspect
        return put(self.offsets, &head.offset, 8) if self.is_suspect else 0

    cdef int element(self, Item* item) except -1 nogil:
        self.is_suspect = self.is_suspect or self.matcher.suspects(item, self.scratch)

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 nogil:
        return self.entry_field(name, value)

    cdef int entry_field(self, Item* name, Item* value) except -1 nogil:
        self.element(name)
        return self.element(value)

    cdef int path(self, Item* name) except -1 nogil:
        return self.element(name)

    cdef int scored(self, Item* member, double score) except -1 nogil:
        return self.element(member)

    cdef int slot(self, uint64_t index, Item* value) except -1 nogil:
        return self.element(value)

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 nogil:
        self.is_suspect = True

    cdef int producer(self, bytes name) except -1 nogil:
        self.is_suspect = True


@cython.final
cdef class Searcher(Visitor):
    """With `first_only`, a key's search ends at its first match, and the gaps of such a key do not count."""

    cdef Matcher matcher
    cdef object on_match
    cdef bint first_only, has_matched, has_gap, is_done
    cdef PyObject* head  # This is the walker's Head, which outlives each key.
    cdef uint64_t index
    cdef uint64_t earlier_gaps
    cdef Id entry_id
    cdef readonly uint64_t keys, searched_keys
    cdef readonly object gaps

    def __init__(self, Matcher matcher not None, on_match, *, bint first_only):
        self.matcher, self.on_match, self.first_only, self.gaps = matcher, on_match, first_only, Gaps()
        self.wants_content = self.wants_module_body = True

    def search(self, Record record not None):
        """Searches a key that was read before, and says whether it matches."""
        cdef Packed packed = record._packed
        cdef ValueWalker walker = packed.walker()
        cdef Head head = walker.head
        head.db, head.metadata, head.body = record.db, record.metadata, packed.body
        head.key.data, head.key.size = record.key, len(record.key)
        self.begin_key(head)
        walker.walk(self)
        self.end_key(head)
        return self.has_matched

    def helper(self):
        return Screen(self.matcher)

    def absorb(self, Screen helper not None):
        offsets = memoryview(helper.offsets.to_bytes()).cast("Q")
        self.searched_keys += helper.cleared_keys
        helper.offsets.size = helper.cleared_keys = 0
        return offsets

    cdef bint absorb_elements(self, Visitor helper, Head part) except -1:
        if (<Screen?>helper).is_suspect and not self.is_done:
            return False
        self.index += part.elements
        return True

    cdef inline bint notices(self, Item* item) except -1 nogil:
        """Says whether the item matches or has a gap. If so, `report` must follow."""
        return not self.is_done and self.matcher.suspects(item, self.matcher.scratch) and self.examine(item)

    cdef bint examine(self, Item* item) except -1 with gil:
        if self.matcher.look(item.data, item.size):
            return True
        if self.matcher.is_opaque:
            self.gaps.opaque += 1
        return self.matcher.gap is not None

    cdef int report(self, str part, bytes at) except -1 with gil:
        if self.matcher.gap is not None:
            return self.report_gap(part, at, self.matcher.gap)
        self.has_matched, self.is_done = True, self.first_only
        if self.on_match is not None:
            if not self.first_only:
                self.matcher.sharpen()
            self.on_match(Match(self.place(part, at), *self.matcher.hit))
        self.matcher.hit = None

    cdef int report_gap(self, str part, bytes at, gap) except -1:
        if not self.has_gap:
            self.has_gap, self.earlier_gaps = True, self.gaps.count
        self.gaps.add(Unsearched(self.place(part, at), gap))

    cdef object place(self, str part, bytes at):
        cdef Head head = <Head>self.head
        return Place(head.db, item_bytes(&head.key), encoding_of(head).type, part, at)

    cdef int look_at(self, bytes text, str part) except -1:
        cdef Item item
        item.data, item.size = text, len(text)
        return self.report(part, None) if self.notices(&item) else 0

    cdef int begin_key(self, Head head) except -1 nogil:
        self.head, self.index = <PyObject*>head, 0
        self.has_matched = self.has_gap = self.is_done = False

    cdef int end_key(self, Head head) except -1 nogil:
        # The name comes last, since only now is it known that the key is not an empty one.
        if self.notices(&head.key):
            self.report("name", None)
        if is_opaque(head) or has_metadata(head):
            self.search_fields(head)
        if self.is_done and self.has_gap:
            with gil:
                self.gaps.cut_back_to(self.earlier_gaps)
        self.keys += self.has_matched
        self.searched_keys += 1

    cdef int search_fields(self, Head head) except -1 with gil:
        for text in opaque_texts(Packed(encoding_of(head), head.body)) if is_opaque(head) else ():
            if isinstance(text, Gap):
                self.report_gap("value", None, text)
            else:
                self.look_at(text, "value")
        for metadata in head.metadata:
            for text in string_fields(metadata.data):
                self.look_at(text, "metadata")

    cdef int element(self, Item* item) except -1 nogil:
        self.index += 1
        return self.report_element() if self.notices(item) else 0

    cdef int report_element(self) except -1 with gil:
        cdef int kind = (<Head>self.head).encoding.kind
        if kind == KIND_LIST:
            return self.report("element", b"%d" % (self.index - 1))
        return self.report("value" if kind == KIND_STRING else "member", None)

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 nogil:
        if self.notices(name):
            self.report("field_name", None)
        if self.notices(value):
            with gil:
                self.report("field", item_bytes(name))

    cdef int path(self, Item* name) except -1 nogil:
        return self.report("path", None) if self.notices(name) else 0

    cdef int scored(self, Item* member, double score) except -1 nogil:
        return self.report("member", None) if self.notices(member) else 0

    cdef int slot(self, uint64_t index, Item* value) except -1 with gil:
        return self.report("element", b"%d" % index) if self.notices(value) else 0

    cdef int entry(self, Id id) except -1 nogil:
        self.entry_id = id

    cdef int entry_field(self, Item* name, Item* value) except -1 nogil:
        if self.notices(name):
            self.report_entry()
        if self.notices(value):
            self.report_entry()

    cdef int report_entry(self) except -1 with gil:
        return self.report("entry", b"%d-%d" % (self.entry_id.ms, self.entry_id.seq))

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 with gil:
        return self.look_at(name, "group")

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 with gil:
        return self.look_at(name, "consumer")

    cdef int producer(self, bytes name) except -1 with gil:
        return self.look_at(name, "producer")

    cdef int produced(self, bytes idempotent_id, Id id) except -1 with gil:
        return self.look_at(idempotent_id, "producer")
