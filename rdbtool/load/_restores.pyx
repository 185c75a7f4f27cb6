"""Writes a RESTORE for each key that one can carry."""

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int64_t, uint8_t

from rdbkit.kernels._buffer cimport Buffer, digits_before, put, put_byte, put_literal, put_little
from rdbkit.protocol._resp cimport put_header
from rdbkit.rdb.read._packed cimport Packed
from rdbkit.rdb.read._records cimport Record

from rdbkit.kernels.crc64 import crc64

cdef enum:
    FRAMING_BYTES = 11  # type, version and CRC


def restore_commands(list records not None, int version, bint replaces, int64_t limit):
    """The commands, the records that they are for, and the other records."""
    cdef Buffer out = Buffer()
    cdef list carried = [], others = []
    cdef Record record
    cdef Packed packed
    cdef bint is_large
    for record in records:
        packed = record._content
        is_large = type(packed.body) is not bytes or len(packed.body) + FRAMING_BYTES > limit
        if is_large or record.metadata or record.no_evict:
            others.append(record)
        else:
            carried.append(record)
            put_restore(out, record, packed, version, replaces)
    return out.to_bytes(), carried, others


cdef int put_restore(Buffer out, Record record, Packed packed, int version, bint replaces) except -1:
    cdef bytes body = packed.body
    cdef bint has_usage = record.idle_seconds is not None or record.frequency is not None
    put_header(out, b"*", 5 + replaces + 2 * has_usage)
    put_literal(out, "$7\r\nRESTORE\r\n")
    put_word(out, record.key, len(record.key))
    put_number(out, record.expires_at_ms or 0)
    put_header(out, b"$", len(body) + FRAMING_BYTES)
    cdef size_t start = out.size
    put_byte(out, packed.encoding.code)
    put(out, <char*>body, len(body))
    put_little(out, version, 2)
    payload = PyMemoryView_FromMemory(<char*>out.data + start, out.size - start, PyBUF_READ)
    put_little(out, crc64(payload, 0), 8)
    put_literal(out, "\r\n$6\r\nABSTTL\r\n")
    if replaces:
        put_literal(out, "$7\r\nREPLACE\r\n")
    if record.frequency is not None:
        put_literal(out, "$4\r\nFREQ\r\n")
        put_number(out, record.frequency)
    elif has_usage:
        put_literal(out, "$8\r\nIDLETIME\r\n")
        put_number(out, record.idle_seconds)
    return 0


cdef inline int put_word(Buffer out, const uint8_t* data, size_t size) except -1:
    put_header(out, b"$", size)
    put(out, data, size)
    return put_literal(out, "\r\n")


cdef inline int put_number(Buffer out, int64_t number) except -1:
    cdef uint8_t digits[24]
    cdef uint8_t* start = digits_before(digits + 24, number)
    return put_word(out, start, digits + 24 - start)
