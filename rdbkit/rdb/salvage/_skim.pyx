"""Quickly rules out places where no chain of records can begin, using lengths alone.

The real walk makes the decision. One trial walk costs as much as skimming a thousand places.
"""

cimport cython
from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport UINT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from rdbkit.kernels._buffer cimport Buffer, room
from rdbkit.kernels._span cimport big32, big64, little16, little32
from rdbkit.rdb.grammar._lzf cimport MAX_EXPANSION
from rdbkit.rdb.grammar._visitor cimport (
    INTSET, KIND_SET, LISTPACK, NO_CONTAINER, ZIPMAP, Container, Encoding, Layout
)

from rdbkit.rdb.grammar._walk import Opcode

cpdef enum:
    CHAIN_KEYS = 8

cdef enum:
    GLANCE = 16  # At most this many bytes are read at one place.
    WINDOW_BYTES = 4 << 20
    FAR_BYTES = 256
    FREE_HOPS = 64
    FAR_HOP = 100  # A read outside the window costs as much as this many hops.
    ENDING_BYTES = 48

cdef enum Verdict:
    NO
    YES
    MAYBE  # A value could begin here, but its end is not known.

cdef enum Shape:
    NOT_A_RECORD
    KEY
    END
    FIXED
    FLAGS
    LENGTHS
    STRINGS
    RARE

cdef struct Form:
    Shape shape
    int count  # This counts bytes, lengths or strings, depending on the shape.
    bint can_lead
    Layout layout
    Container container
    bint has_minimum
    bint has_values

FORMS = {
    Opcode.END: (END, 0, True),
    Opcode.DEADLINE_MS: (FIXED, 8, True),
    Opcode.DEADLINE_SECONDS: (FIXED, 4, True),
    Opcode.FREQUENCY: (FIXED, 1, True),
    Opcode.IDLE: (LENGTHS, 1, True),
    Opcode.SELECT_DB: (LENGTHS, 1, True),
    Opcode.RESIZE_DB: (LENGTHS, 2, False),
    Opcode.SLOT_INFO: (LENGTHS, 3, False),
    Opcode.ENTERPRISE_HINT: (LENGTHS, 1, False),
    Opcode.NO_EVICT: (FIXED, 0, True),
    Opcode.KEY_FLAGS: (FLAGS, 4, True),
    Opcode.TEMPLATE: (RARE, 0, False),
    Opcode.FUNCTION: (STRINGS, 1, True),
    Opcode.AUX: (STRINGS, 2, False),
    Opcode.MODULE_AUX: (RARE, 0, False),
    Opcode.KEY_METADATA: (RARE, 0, False),
    Opcode.SLOT_IMPORT: (RARE, 0, False),
}


@cython.final
cdef class Skimmer:
    cdef object section
    cdef uint64_t size, at, window_start, window_end, far_start
    cdef Buffer window
    cdef uint8_t far[FAR_BYTES + GLANCE]
    cdef Form forms[256]
    cdef int64_t hops, credit
    cdef public uint64_t longest_key

    def __init__(self, section, uint64_t size, dialect, int version):
        cdef Encoding encoding
        cdef Form* form
        self.section, self.size, self.window = section, size, Buffer()
        self.far_start, self.credit, self.longest_key = UINT64_MAX - FAR_BYTES, 1 << 22, 1024
        room(self.window, WINDOW_BYTES + GLANCE)
        for code, opcode in enumerate(dialect.opcode_table(version)):
            form = &self.forms[code]
            form.shape, form.count, form.can_lead = FORMS.get(opcode, (NOT_A_RECORD, 0, False))
        for encoding, since in dialect.encodings.items():
            if since <= version:
                form = &self.forms[encoding.code]
                form.shape, form.can_lead, form.has_minimum = KEY, True, encoding.has_minimum
                form.layout, form.container = encoding.layout, encoding.container
                form.has_values = encoding.kind != KIND_SET

    def next_start(self, uint64_t offset, uint64_t limit):
        """Returns the first offset before `limit` that is not ruled out, or None."""
        cdef uint64_t stop
        cdef const uint8_t* byte
        limit = min(limit, self.size)
        while offset < limit:
            if not self.window_start <= offset < min(self.window_start + WINDOW_BYTES // 2, self.window_end):
                self.load(self.window.data, offset, WINDOW_BYTES)
                self.window_start, self.window_end = offset, min(offset + WINDOW_BYTES, self.size)
            stop = min(self.window_start + WINDOW_BYTES // 2, limit)
            byte = self.window.data + (offset - self.window_start)
            while offset < stop:
                self.credit += 1
                if self.forms[byte[0]].can_lead and little16(byte) and self.could_chain(offset):
                    return offset
                offset, byte = offset + 1, byte + 1
        return None

    cdef int load(self, uint8_t* space, uint64_t offset, size_t size) except -1:
        """Reads `size` plus GLANCE bytes, and fills in zeros past the end of the file."""
        cdef size_t held = 0, got = 1
        size += GLANCE
        self.section.seek(min(offset, self.size))
        while held < size and got:
            rest = PyMemoryView_FromMemory(<char*>space + held, size - held, PyBUF_WRITE)
            got = self.section.readinto(rest)
            held += min(got, size - held)
        memset(space + held, 0, size - held)
        return 0

    cdef inline const uint8_t* glance(self) except NULL:
        if self.window_start <= self.at < self.window_end:
            return self.window.data + (self.at - self.window_start)
        if not self.far_start <= self.at < self.far_start + FAR_BYTES:
            self.load(self.far, self.at, FAR_BYTES)
            self.far_start, self.credit = self.at, self.credit - FAR_HOP
        return self.far + (self.at - self.far_start)

    cdef inline bint may_hop(self) noexcept:
        """Limits long chains by a credit that each skimmed place adds to, so that the search is linear."""
        self.hops += 1
        self.credit -= self.hops > FREE_HOPS
        return self.at < self.size and (self.hops <= FREE_HOPS or self.credit > 0)

    cdef inline bint length(self, uint64_t* number) except -1:
        """Reads a length, and accepts only its shortest form, which is what every server writes."""
        cdef const uint8_t* data = self.glance()
        if data[0] < 0x40:
            number[0], self.at = data[0], self.at + 1
            return True
        if data[0] < 0x80:
            number[0], self.at = (data[0] & 0x3F) << 8 | data[1], self.at + 2
            return number[0] >= 0x40
        if data[0] == 0x80:
            number[0], self.at = big32(data + 1), self.at + 5
            return number[0] >= 1 << 14
        number[0], self.at = big64(data + 1), self.at + 9
        return data[0] == 0x81 and number[0] >> 32 != 0

    cdef bint string(self, Container container, uint64_t longest) except -1:
        cdef const uint8_t* data = self.glance()
        cdef uint64_t size, plain_size
        cdef bint is_compressed = data[0] == 0xC3
        if 0xC0 <= data[0] < 0xC3:
            self.at += 1 + (1 << (data[0] & 3))
            return container == NO_CONTAINER
        self.at += is_compressed
        if not self.length(&size):
            return False
        plain_size = size
        if (is_compressed and not self.length(&plain_size)) or plain_size > longest:
            return False
        if size > self.size - min(self.at, self.size) or plain_size > size * MAX_EXPANSION:
            return False
        if is_compressed or container != NO_CONTAINER:
            data = self.glance()
            if is_compressed and data[0] >= 32:  # LZF begins with at least two literal bytes.
                return False
            if not could_open(container, data + is_compressed, plain_size):
                return False
        self.at += size
        if container == ZIPMAP and not is_compressed:
            self.at -= 1
            data, self.at = self.glance(), self.at + 1
            return data[0] == 0xFF
        return True

    cdef bint element(self, Form* form) except -1:
        cdef Layout layout = form.layout
        cdef uint64_t number
        cdef uint8_t first
        if layout == Layout.TTL_FIRST_PAIRS and not self.length(&number):
            return False
        if layout == Layout.TAGGED_NODES:
            if not self.length(&number) or not 1 <= number <= 2:
                return False
            return self.string(LISTPACK if number == 2 else NO_CONTAINER, UINT64_MAX)
        if not self.string(form.container, UINT64_MAX):
            return False
        if layout in (Layout.PAIRS, Layout.TTL_FIRST_PAIRS, Layout.TTL_LAST_PAIRS, Layout.SECONDS_LAST_PAIRS):
            if form.has_values and not self.string(NO_CONTAINER, UINT64_MAX):
                return False
        if layout == Layout.SECONDS_LAST_PAIRS:
            return 0xC0 <= self.glance()[0] < 0xC3 and self.string(NO_CONTAINER, UINT64_MAX)
        if layout == Layout.TEXT_SCORES:
            first = self.glance()[0]
            self.at += 1 + first * (first < 253)
        self.at += 8 * (layout in (Layout.BINARY_SCORES, Layout.TTL_LAST_PAIRS))
        return True

    cdef bint ends_two_times(self) except -1:
        """The top two bytes of any real time are zero."""
        cdef const uint8_t* data = self.glance()
        return not (little16(data + 6) or little16(data + 14))

    cdef int value(self, Form* form) except -1:
        cdef uint64_t count = 1, _number
        cdef const uint8_t* data
        if form.layout == Layout.MODULE:
            return MAYBE if self.glance()[0] == 0x81 else NO
        if form.layout in (Layout.BLOOM, Layout.CHUNKED_BLOOM, Layout.TOP_K):
            return NO if self.glance()[0] else MAYBE
        if form.layout in (Layout.NAMES_AND_CONTAINER, Layout.NAMES_AND_STRINGS):
            return MAYBE if self.glance()[0] <= 1 else NO
        if form.layout in (
            Layout.PATHS, Layout.BITMAP, Layout.TEMPLATE_STRINGS, Layout.COUNT_MIN, Layout.CUCKOO
        ):
            return MAYBE if self.length(&count) else NO
        if form.layout == Layout.RATE_LIMIT:
            return YES if self.length(&count) else NO
        if form.layout == Layout.CRON:
            return MAYBE if self.string(NO_CONTAINER, UINT64_MAX) and self.ends_two_times() else NO
        self.at += 8 * form.has_minimum
        if form.layout not in (
            Layout.STRING, Layout.ONE_CONTAINER, Layout.TTL_CONTAINER,
            Layout.TEMPLATE_CONTAINER, Layout.JSON_TEXT,
        ):
            if not self.length(&count) or count > self.size:
                return NO
        if form.layout in (Layout.STREAM, Layout.ARRAY):
            data = self.glance()
            if form.layout == Layout.ARRAY:
                return MAYBE if count and data[0] <= 1 else NO
            return MAYBE if (data[0] in (16, 0xC3) if count else not data[0]) else NO
        for _number in range(count if count < 1 << 14 else FREE_HOPS // 2):
            if not (self.may_hop() and self.element(form)):
                return NO
        return NO if not count else YES if count < 1 << 14 else MAYBE

    cdef bint could_chain(self, uint64_t offset) except -1:
        cdef Form* form
        cdef uint64_t number
        cdef int keys = 0, verdict
        self.at, self.hops = offset, 0
        while keys < CHAIN_KEYS and self.may_hop():
            form = &self.forms[self.glance()[0]]
            self.at += 1
            if form.shape == KEY:
                if not self.glance()[0] or not self.string(NO_CONTAINER, self.longest_key):
                    return False
                if (verdict := self.value(form)) != YES:
                    return verdict == MAYBE
                keys += 1
            elif form.shape == FIXED:
                self.at += form.count
            elif form.shape == FLAGS:
                if (number := little32(self.glance())) > 3:
                    return False
                self.at += 8 if number & 2 else 4
            elif form.shape in (LENGTHS, STRINGS):
                for _ in range(form.count):
                    if form.shape == LENGTHS and not self.length(&number):
                        return False
                    if form.shape == STRINGS and not self.string(NO_CONTAINER, UINT64_MAX):
                        return False
            elif form.shape == END:
                return keys or self.at + ENDING_BYTES >= self.size or self.glance()[8] in b"*#"
            else:
                return form.shape == RARE and keys
        return keys == CHAIN_KEYS


cdef inline bint could_open(Container container, const uint8_t* data, uint64_t size) noexcept:
    if container == INTSET:
        return data[0] in (2, 4, 8) and not data[1]
    return container in (NO_CONTAINER, ZIPMAP) or little16(data) == size & 0xFFFF
