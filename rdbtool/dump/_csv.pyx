"""Formats each key as a row of CSV."""

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy

from rdbkit.kernels._buffer cimport (
    NEVER_FULL, Sink, drain_if_full, put, put_byte, put_literal, put_signed, put_unsigned, room
)
from rdbkit.kernels._text cimport BASE64, is_c1_control, put_base64, spelling_of
from rdbkit.protocol._slots cimport slot_at
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, Head, encoding_of
from rdbkit.rdb.memory._weigher cimport Weigher
from rdbtool.report._patterns cimport PrefixRules

cdef enum:
    CELLS = 256
    CELL_BYTES = 48


cdef struct Cell:
    uint64_t hash
    size_t size
    uint8_t text[CELL_BYTES]


cdef inline bint starts_formula(const uint8_t* data, size_t size) except -1 nogil:
    cdef size_t at = 0
    if size and data[0] in b"\t\r\n":
        return True
    while at < size and data[at] in b" \t\r\n":
        at += 1
    if at == size or (data[at] not in b"=+-@" and data[at] != 0xEF):
        return False
    if data[at] != 0xEF:
        return True
    # Spreadsheets in East Asian locales also start a formula at the full-width forms of these four signs.
    return size - at >= 3 and data[at + 1] == 0xBC and data[at + 2] in (0x9D, 0x8B, 0x8D, 0xA0)


cdef int put_cell(Sink out, const uint8_t* data, size_t size) except -1 nogil:
    """Text that a spreadsheet or a terminal would act on is written as Base64, like binary data."""
    cdef bint inert = spelling_of(data, size) != BASE64 and not starts_formula(data, size)
    cdef bint needs_quotes = False
    cdef size_t i, start = 0
    for i in range(size if inert else 0):
        if data[i] in b',"\t\r\n':
            needs_quotes = True
        elif data[i] < 32 or data[i] == 127 or is_c1_control(data + i):
            inert = False
            break
        elif data[i] == b";" and starts_formula(data + i + 1, size - i - 1):
            inert = False  # Where the list separator is a semicolon, a new cell starts here.
            break
    if not inert:
        put_literal(out, "base64:")
        return put_base64(out, data, size)
    if not needs_quotes:
        return put(out, data, size)
    put_byte(out, b'"')
    for i in range(size):
        if data[i] == b'"':
            put(out, data + start, i + 1 - start)
            start = i
    put(out, data + start, size - start)
    return put_byte(out, b'"')


cdef int fill_cell(Cell* cell, bytes text) except -1:
    if len(text) > CELL_BYTES:
        raise ValueError("the name of an encoding is too long")
    cell.size = len(text)
    memcpy(cell.text, <char*>text, cell.size)


@cython.final
cdef class RowFormatter(Weigher):
    cdef Sink out
    cdef PrefixRules rules
    cdef Cell cells[CELLS]
    cdef object holder
    cdef Cell encoding_cells[256]
    cdef readonly uint64_t keys

    def __init__(self, Sink out not None, holder, PrefixRules rules not None):
        Weigher.__init__(self, holder.design, holder.is_loaded)
        self.out, self.holder, self.rules = out, holder, rules
        put_literal(out, "db,key,type,encoding,bytes,elements,expiry,memory_bytes,")
        put_literal(out, "prefix,slot,idle_seconds,frequency\n")

    def helper(self):
        cdef RowFormatter helper = RowFormatter(Sink(None, NEVER_FULL), self.holder, self.rules.copy())
        helper.out.size, helper.modules.is_helping = 0, True
        return helper

    def absorb(self, RowFormatter helper not None):
        self.out.pass_on(helper.out.data, helper.out.size)
        self.keys += helper.keys
        helper.out.size = helper.keys = 0

    cdef int put_encoding(self, Head head) except -1 nogil:
        cdef Cell* cell = &self.encoding_cells[head.encoding.code % 256]
        if cell.hash != <size_t>head.encoding:
            with gil:
                fill_cell(cell, f",{encoding_of(head).type},{encoding_of(head).name},".encode())
            cell.hash = <size_t>head.encoding
        return put(self.out, cell.text, cell.size)

    cdef int put_prefix(self) except -1 nogil:
        """A short prefix is quoted once, and then copied."""
        cdef Cell* cell = &self.cells[self.rules.hash % CELLS]
        cdef uint64_t start = self.out.size, drained = self.out.drained
        if cell.hash == self.rules.hash:
            memcpy(room(self.out, CELL_BYTES), cell.text, CELL_BYTES)
            self.out.size += cell.size
            return 0
        put_cell(self.out, self.rules.pattern, self.rules.size)
        if self.out.drained == drained and self.out.size - start <= CELL_BYTES:
            cell.hash, cell.size = self.rules.hash, self.out.size - start
            memcpy(cell.text, self.out.data + start, cell.size)
        return 0

    cdef int end_key(self, Head head) except -1 nogil:
        put_unsigned(self.out, head.db)
        put_byte(self.out, b",")
        put_cell(self.out, head.key.data, head.key.size)
        self.put_encoding(head)
        put_unsigned(self.out, head.size)
        put_byte(self.out, b",")
        put_unsigned(self.out, head.elements)
        put_byte(self.out, b",")
        if head.deadline != NO_DEADLINE:
            put_signed(self.out, max(head.deadline, 0))  # A minus sign would start a formula.
        put_byte(self.out, b",")
        put_unsigned(self.out, <uint64_t>self.weigh(head).reported)
        put_byte(self.out, b",")
        self.rules.apply(head.key.data, head.key.size)
        self.put_prefix()
        put_byte(self.out, b",")
        put_unsigned(self.out, slot_at(head.key.data, head.key.size))
        put_byte(self.out, b",")
        if head.idle_seconds >= 0:
            put_unsigned(self.out, head.idle_seconds)
        put_byte(self.out, b",")
        if head.frequency >= 0:
            put_unsigned(self.out, head.frequency)
        put_byte(self.out, b"\n")
        self.keys += 1
        return drain_if_full(self.out)
