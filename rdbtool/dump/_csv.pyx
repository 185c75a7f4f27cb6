"""Formats each key as a row of CSV."""

cimport cython
from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Sink, drain_if_full, put, put_byte, put_literal, put_signed, put_unsigned
from rdbkit.kernels._text cimport BASE64, is_c1_control, put_base64, spelling_of
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, Encoding, Head
from rdbtool.report._memory cimport Weigher

# Spreadsheets in East Asian locales also start a formula at the full-width forms.
cdef tuple FORMULA_STARTS = tuple(sign.encode() for sign in "=+-@\uff1d\uff0b\uff0d\uff20")


cdef inline bint starts_formula(const uint8_t* data, size_t size) except -1:
    cdef size_t at = 0
    if size and data[0] in b"\t\r\n":
        return True
    while at < size and data[at] in b" \t\r\n":
        at += 1
    if at == size or (data[at] not in b"=+-@" and data[at] != 0xEF):
        return False
    return data[at:min(at + 3, size)].startswith(FORMULA_STARTS)


cdef int put_cell(Sink out, const uint8_t* data, size_t size) except -1:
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


@cython.final
cdef class RowFormatter(Weigher):
    cdef Sink out
    cdef Encoding encoding
    cdef bytes encoding_cells
    cdef readonly uint64_t keys

    def __init__(self, Sink out not None, holder):
        Weigher.__init__(self, holder.design, holder.is_loaded)
        self.out = out
        put_literal(out, "db,key,type,encoding,bytes,elements,expiry,memory_bytes\n")

    cdef int end_key(self, Head head) except -1:
        cdef Sink out = self.out
        if head.encoding is not self.encoding:
            self.encoding = head.encoding
            self.encoding_cells = f",{head.encoding.type},{head.encoding.name},".encode()
        put_unsigned(out, head.db)
        put_byte(out, b",")
        put_cell(out, head.key.data, head.key.size)
        put_literal(out, self.encoding_cells)
        put_unsigned(out, head.size)
        put_byte(out, b",")
        put_unsigned(out, head.elements)
        put_byte(out, b",")
        if head.deadline != NO_DEADLINE:
            put_signed(out, max(head.deadline, 0))  # A minus sign would start a formula.
        put_byte(out, b",")
        put_unsigned(out, <uint64_t>self.weigh(head).reported)
        put_byte(out, b"\n")
        self.keys += 1
        return drain_if_full(out)
