"""Collects a batch of a table's columns in Arrow's memory layout, without needing Arrow to be installed."""

cimport cython
from libc.stdint cimport SIZE_MAX, uint64_t
from libc.string cimport memset

from rdbkit.kernels._buffer cimport put_literal
from rdbkit.kernels._text cimport BASE64, put_base64, spelling_of

from collections import namedtuple

from rdbkit.errors import Unsupported

cdef enum:
    LONGEST_CELL = 1 << 30  # As Base64, this still fits Parquet's limit of 2 GiB.

# A chunk with `labels` holds positions in that other chunk.
Chunk = namedtuple("Chunk", ["rows", "buffers", "labels"])


cdef class Column:
    """The owner must call `take` before it adds more than BATCH_ROWS rows."""

    def __cinit__(self):
        self.values = Sink(None, SIZE_MAX)

    def take(self):
        presence = None if self.present == self.rows else self.presence[:(self.rows + 7) // 8]
        chunk = Chunk(self.rows, [presence, self.values.to_bytes()], None)
        memset(self.presence, 0, sizeof(self.presence))
        self.rows = self.present = 0
        self.values.shrink()
        return chunk


@cython.final
cdef class Numbers(Column):
    pass


@cython.final
cdef class Texts(Column):
    """Bytes become text by the rule of rdbkit.text.to_text."""

    def __cinit__(self):
        self.offsets = Buffer()
        put(self.offsets, b"\0\0\0\0", 4)

    def take(self):
        chunk = Column.take(self)
        chunk.buffers.insert(1, self.offsets.to_bytes())
        self.offsets.size = 4
        return chunk

    cdef int add(self, const uint8_t* data, size_t size) except -1:
        if size > LONGEST_CELL:
            raise Unsupported("a cell of a Parquet file holds at most 1 GiB")
        if spelling_of(data, size) == BASE64:
            put_literal(self.values, "base64:")
            put_base64(self.values, data, size)
        else:
            put(self.values, data, size)
        cdef uint32_t end = self.values.size
        mark_row(self, True)
        return put(self.offsets, &end, 4)

    cdef int add_null(self) except -1:
        cdef uint32_t end = self.values.size
        mark_row(self, False)
        return put(self.offsets, &end, 4)


@cython.final
cdef class Labels(Column):
    """Holds texts that repeat. Each is stored once, and known by a number or a randomly keyed hash."""

    def __cinit__(self):
        self.labels, self.hashes = Texts(), Buffer()

    def take(self):
        memset(self.slots, 0, sizeof(self.slots))
        self.hashes.size = 0
        return Column.take(self)._replace(labels=self.labels.take())

    cdef int add(self, const uint8_t* data, size_t size, uint64_t hash) except -1:
        cdef size_t slot = hash % (2 * BATCH_ROWS)
        while self.slots[slot] and (<uint64_t*>self.hashes.data)[self.slots[slot] - 1] != hash:
            slot = (slot + 1) % (2 * BATCH_ROWS)
        if not self.slots[slot]:
            self.labels.add(data, size)
            put(self.hashes, &hash, 8)
            self.slots[slot] = self.labels.rows
        cdef uint32_t position = self.slots[slot] - 1
        mark_row(self, True)
        return put(self.values, &position, 4)
