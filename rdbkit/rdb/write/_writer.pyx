"""Writes key records, copying each packed value that the target can take as it is."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, drain_if_full, put_byte, put_little
from rdbkit.kernels._span cimport Item, spell
from rdbkit.rdb.grammar._cursor cimport CONTENT, Cursor, read_string
from rdbkit.rdb.grammar._pack cimport put_length, put_string
from rdbkit.rdb.grammar._visitor cimport LONG_ITEM, NO_DEADLINE, UNCOMPRESSED, Encoding, Layout
from rdbkit.rdb.read._packed cimport Packed
from rdbkit.rdb.read._records cimport Record

import struct

from rdbkit.errors import Error
from rdbkit.rdb.payload import metadata_record
from rdbkit.rdb.write.huge_values import may_shrink
from rdbkit.text import quoted

cdef enum:
    NO_EVICT = 0xF1
    IDLE = 0xF8
    FREQUENCY = 0xF9
    RESIZE_DB = 0xFB
    DEADLINE_MS = 0xFC
    SELECT_DB = 0xFE
    LAST_DB = 0x7FFFFFFF
    SHORTEST_COMPRESSIBLE = 22


@cython.final
cdef class KeyWriter:
    """Copies packed values where it can, and passes every other value through `adapter`.

    `copied` maps each encoding that can be copied to the size up to which a compact encoding is better, or 0.
    `size_hints` maps a database to its numbers of keys and of keys with a TTL. Each hint is removed once
    used.
    """

    cdef Sink out
    cdef object adapter
    cdef list copied
    cdef uint64_t compact_limits[256]
    cdef int unfit_traits
    cdef object size_hints
    cdef int64_t db
    cdef Buffer scratch
    cdef public uint64_t keys
    cdef readonly uint64_t highest_db

    def __init__(self, Sink out not None, adapter, dict copied, int unfit_traits, size_hints):
        self.out, self.adapter, self.unfit_traits, self.size_hints = out, adapter, unfit_traits, size_hints
        self.copied, self.db, self.scratch = [None] * 256, -1, Buffer()
        for encoding, limit in copied.items():
            self.copied[encoding.code], self.compact_limits[encoding.code] = encoding, limit

    def write_all(self, records, on_extra):
        for record in records:
            if type(record) is not Record:
                on_extra(record)
                continue
            try:
                self.write(<Record>record)
            except Error as error:
                error.key, error.offset = record.key, None
                raise
            except (OverflowError, struct.error) as error:
                raise ValueError(f"a number in key {quoted(record.key)} does not fit: {error}") from None

    cdef int write(self, Record record) except -1:
        cdef Packed packed = record._content if type(record._content) is Packed else None
        cdef bint compresses = packed is not None and is_uncompressed(packed)
        if packed is not None and type(packed.body) is not bytes:  # A huge value is copied if possible.
            self.adapter.check(packed)
            compresses = compresses and may_shrink(packed)
        if packed is None or not self.can_copy(packed) or (compresses and not is_one_string(packed)):
            packed, compresses = self.adapter.value(record), False
            if packed is None:
                return 0
        self.write_head(record)
        put_byte(self.out, packed.encoding.code)
        put_string(self.out, record.key, len(record.key))
        if compresses:
            self.write_compressed(packed.body)
        else:
            self.out.write(packed.body)
        self.keys += 1
        return drain_if_full(self.out)

    cdef inline bint can_copy(self, Packed packed) except -1:
        cdef Encoding encoding = packed.encoding
        if self.copied[encoding.code] is not encoding:
            return False
        if not packed.checked or packed.traits & self.unfit_traits:
            return False
        return packed.elements > self.compact_limits[encoding.code] or packed.traits & LONG_ITEM

    cdef int write_head(self, Record record) except -1:
        cdef Sink out = self.out
        cdef int64_t deadline
        if <int64_t>record.db != self.db or record.db > LAST_DB:
            self.select(record.db)
        if record.expires_at_ms is not None:
            deadline = record.expires_at_ms
            if deadline == -1:
                raise ValueError("servers disagree on an expiry time of -1; use None for a key with no TTL")
            put_byte(out, DEADLINE_MS)
            put_little(out, deadline, 8)
        if record.idle_seconds is not None:
            put_byte(out, IDLE)
            put_length(out, record.idle_seconds)
        if record.frequency is not None:
            put_byte(out, FREQUENCY)
            put_byte(out, record.frequency)
        if record.no_evict and self.adapter.keeps_no_evict(record):
            put_byte(out, NO_EVICT)
        return out.write(metadata_record(self.adapter.metadata(record))) if record.metadata else 0

    cpdef int select(self, uint64_t db) except -1:
        if db > LAST_DB:
            raise ValueError(f"the database number {db} is out of range")
        self.db, self.highest_db = db, max(db, self.highest_db)
        put_byte(self.out, SELECT_DB)
        put_length(self.out, db)
        if (hint := self.size_hints.pop(db, None)) is not None:
            put_byte(self.out, RESIZE_DB)
            put_length(self.out, hint[0])
            put_length(self.out, hint[1])
        return 0

    cdef int write_compressed(self, bytes body) except -1:
        cdef Item item
        read_string(Cursor.over_bytes(body), &item, self.scratch, CONTENT)
        spell(&item)
        return put_string(self.out, item.data, item.size)


cdef int put_record(Sink out, Head head) except -1:
    """Writes a key that has just been walked, with its value's bytes as they are."""
    if head.deadline != NO_DEADLINE:
        put_byte(out, DEADLINE_MS)
        put_little(out, head.deadline, 8)
    if head.idle_seconds >= 0:
        put_byte(out, IDLE)
        put_length(out, head.idle_seconds)
    if head.frequency >= 0:
        put_byte(out, FREQUENCY)
        put_byte(out, head.frequency)
    if head.no_evict:
        put_byte(out, NO_EVICT)
    if head.metadata:
        out.write(metadata_record(head.metadata))
    put_byte(out, head.encoding.code)
    put_string(out, head.key.data, head.key.size)
    return out.write(head.body)


cdef inline bint is_uncompressed(Packed packed) except -1:
    return packed.traits & UNCOMPRESSED and len(packed.body) >= SHORTEST_COMPRESSIBLE


cdef inline bint is_one_string(Packed packed) except -1:
    return packed.encoding.layout in (Layout.STRING, Layout.ONE_CONTAINER) and type(packed.body) is bytes
