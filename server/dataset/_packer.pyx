"""Turns the keyspace into records, packing the common values straight from borrowed references.

Values are packed for the newest servers. The writer encodes them again for a target that needs it.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.math cimport isinf
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from rdbkit.kernels._buffer cimport Buffer, put, put_byte, put_literal, put_little
from rdbkit.kernels._text cimport parse_canonical_integer, put_double
from rdbkit.rdb.grammar._pack cimport end_listpack, put_entry, put_length, put_string, start_listpack
from rdbkit.rdb.grammar._visitor cimport LONG_ITEM, Encoding
from rdbkit.rdb.read._packed cimport Packed
from rdbkit.rdb.read._records cimport Record
from server.core.algorithms._blocks cimport Text, bytes_of
from server.core.algorithms._cell cimport Cell, key_in, object_in, text_in
from server.core.algorithms._table cimport TimedSlot, deadline_of, timed_at
from server.core.keyspace._store cimport Store
from server.core.types._chunks cimport Chunks, Spot
from server.core.types._mapping cimport FieldMap, Mapping, MemberSet, Pair, ScoreMap, score_in
from server.core.types._order cimport Order, Ranked
from server.dataset._borrowed cimport bytes_data, bytes_size, clone, copy_of, has_type

from rdbkit import values
from rdbkit.rdb import dialects
from rdbkit.rdb.write.encode import COMPACT_ITEM_BYTES, LIST_NODE_BYTES
from server.core.types.hash import Hash
from server.core.types.kinds import to_value
from server.core.types.list import List
from server.core.types.set import Set
from server.core.types.sorted_set import SortedSet


cdef extern from "Python.h":
    const char* PyByteArray_AS_STRING(PyObject* data)
    Py_ssize_t PyByteArray_GET_SIZE(PyObject* data)

cdef enum:
    BATCH_BYTES = 1 << 16
    RECORD_BYTES = 200
    BARE_NODE = 1
    PACKED_NODE = 2

cdef size_t LONGEST_COMPACT = COMPACT_ITEM_BYTES
cdef size_t NODE_BYTES = LIST_NODE_BYTES
cdef Encoding STRING = dialects.STRING


def record_batches(Store db not None, size_t number, bint with_idle_time):
    """Yields lists of records, which share nothing with the keyspace."""
    cdef size_t position, size = 0
    cdef TimedSlot* slot
    cdef Record record
    cdef Packer packer = Packer()
    cdef list batch = []
    for position in range(db.keys.count):
        slot = timed_at(db.keys, position)
        record = Record.__new__(Record)
        record.db, record.key, record.metadata = number, bytes_of(key_in(slot.slot.cell)), ()
        record._content = packer.content_in(slot.slot.cell)
        if slot.rank:
            record.expires_at_ms = max(deadline_of(db.keys, slot), 0)
        if db.shared.counts_uses:
            record.frequency = db.frequency(slot)
        elif with_idle_time:
            record.idle_seconds = db.idle_ms(slot) // 1000
        batch.append(record)
        size += RECORD_BYTES + <size_t>slot.weight * 16
        if size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def content_of(value):
    """Returns the value packed, or as a library's value if it is not of a common kind."""
    return Packer().content_of(<PyObject*>value)


@cython.final
cdef class Packer:
    """Collections are cast at each use, because a variable of their class would count as a reference."""

    cdef Buffer body, blob, row, text
    cdef int traits

    def __init__(self):
        self.body, self.blob, self.row, self.text = Buffer(), Buffer(), Buffer(), Buffer()

    cdef object content_in(self, const Cell* cell):
        return self.string(text_in(cell)) if object_in(cell) == NULL else self.content_of(object_in(cell))

    cdef object content_of(self, PyObject* value):
        cdef Packed copy
        if has_type(value, <void*>bytes):
            return self.string(Text(<uint8_t*>bytes_data(value), bytes_size(value)))
        if has_type(value, <void*>Packed):
            copy = Packed.__new__(Packed)
            copy.encoding, copy.body = (<Packed>value).encoding, copy_of(<PyObject*>(<Packed>value).body)
            copy.traits, copy.elements, copy.checked = (<Packed>value).traits, (<Packed>value).elements, True
            return copy
        if has_type(value, <void*>bytearray):
            return self.string(Text(<uint8_t*>PyByteArray_AS_STRING(value), PyByteArray_GET_SIZE(value)))
        if has_type(value, <void*>Hash):
            if (<FieldMap>value).soonest() is not None:
                return expiring_hash(value)
            return self.strings(value, dialects.HASH_LISTPACK, dialects.HASH_TABLE, True)
        if has_type(value, <void*>Set):
            if is_compact(value) and not (<MemberSet>value).has_text:
                return self.integers(value)
            return self.strings(value, dialects.SET_LISTPACK, dialects.SET_TABLE, False)
        if has_type(value, <void*>SortedSet):
            return self.few_scores(value) if is_compact(value) else self.many_scores((<ScoreMap>value).order)
        if has_type(value, <void*>List):
            return self.nodes(value)
        return to_value(clone(value))

    cdef Packed packed(self, Encoding encoding, size_t elements):
        cdef Packed made = Packed.__new__(Packed)
        made.encoding, made.body, made.elements = encoding, self.body.to_bytes(), elements
        made.traits, made.checked = self.traits, True
        self.body.shrink()
        self.traits = 0
        return made

    cdef Packed string(self, Text text):
        put_string(self.body, text.data, text.size)
        return self.packed(STRING, 1)

    cdef int put_item(self, Text item, bint in_listpack) except -1:
        if in_listpack:
            return put_entry(self.blob, item.data, item.size)
        self.traits |= LONG_ITEM * (item.size > LONGEST_COMPACT)
        return put_string(self.body, item.data, item.size)

    cdef int put_listpack(self, size_t entries) except -1:
        end_listpack(self.blob, entries)
        return put_string(self.body, self.blob.data, self.blob.size)

    cdef Packed strings(self, PyObject* mapping, Encoding compact, Encoding table, bint with_values):
        cdef bint in_listpack = is_compact(mapping)
        cdef size_t count = (<Mapping>mapping).count(), place = 0
        cdef Pair pair
        start_listpack(self.blob) if in_listpack else put_length(self.body, count)
        while (<Mapping>mapping).next_pair(&place, &pair):
            self.put_item(pair.name, in_listpack)
            if with_values:
                self.put_item(pair.value, in_listpack)
        if in_listpack:
            self.put_listpack(count << with_values)
        return self.packed(compact if in_listpack else table, count)

    cdef Packed integers(self, PyObject* mapping):
        cdef size_t count = (<Mapping>mapping).count(), place = 0, index
        cdef Pair pair
        cdef int64_t number
        cdef int width = 2
        self.row.size = self.blob.size = 0
        while (<Mapping>mapping).next_pair(&place, &pair):
            parse_canonical_integer(pair.name.data, pair.name.size, &number)
            put(self.row, &number, sizeof(number))
            while width < 8 and not -(1LL << 8 * width - 1) <= number < 1LL << 8 * width - 1:
                width *= 2
        put_little(self.blob, count << 32 | width, 8)
        for index in range(count):
            put_little(self.blob, (<int64_t*>self.row.data)[index], width)
        put_string(self.body, self.blob.data, self.blob.size)
        return self.packed(dialects.SET_INTSET, count)

    cdef Packed few_scores(self, PyObject* mapping):
        cdef size_t count = (<Mapping>mapping).count(), place = 0
        cdef Pair pair
        start_listpack(self.blob)
        while (<Mapping>mapping).next_pair(&place, &pair):
            self.put_item(pair.name, True)
            self.text.size = 0
            if isinf(score_in(pair.value)):
                put_literal(self.text, "inf" if score_in(pair.value) > 0 else "-inf")
            else:
                put_double(self.text, score_in(pair.value))
            put_entry(self.blob, self.text.data, self.text.size)
        self.put_listpack(2 * count)
        return self.packed(dialects.ZSET_LISTPACK, count)

    cdef Packed many_scores(self, Order order):
        cdef size_t run, offset
        cdef Ranked entry
        cdef uint64_t bits
        put_length(self.body, order.count)
        for run in reversed(range(order.run_count)):  # A skip list loads fastest from its end.
            for offset in reversed(range(order.runs[run].size)):
                entry = order.runs[run].entries[offset]
                self.put_item(key_in(entry.member), False)
                memcpy(&bits, &entry.score, 8)
                put_little(self.body, bits, 8)
        return self.packed(dialects.ZSET_SKIPLIST, order.count)

    cdef Packed nodes(self, PyObject* items):
        cdef size_t count = (<Chunks>items).count, left = count, nodes = 0, size
        cdef Spot spot = Spot(0, 0), ahead = spot
        cdef Text item
        while left:
            left, nodes = left - pass_node(items, &ahead, left), nodes + 1
        put_length(self.body, nodes)
        left, ahead = count, spot
        while left:
            size = pass_node(items, &ahead, left)
            left -= size
            item = (<Chunks>items).step(&spot)
            if item.size > NODE_BYTES:
                put_byte(self.body, BARE_NODE)
                self.put_item(item, False)
                continue
            put_byte(self.body, PACKED_NODE)
            start_listpack(self.blob)
            self.put_item(item, True)
            for _ in range(size - 1):
                self.put_item((<Chunks>items).step(&spot), True)
            self.put_listpack(size)
        return self.packed(dialects.LIST_OF_LISTPACKS, count)


cdef inline bint is_compact(PyObject* mapping) noexcept:
    return (<Mapping>mapping).table is None


cdef object expiring_hash(PyObject* fields):
    cdef size_t place = 0
    cdef Pair pair
    cdef dict texts = {}, deadlines = {}
    while (<Mapping>fields).next_pair(&place, &pair):
        name = bytes_of(pair.name)
        texts[name] = bytes_of(pair.value)
        if (deadline := (<FieldMap>fields).deadline_of(pair.name)) is not None:
            deadlines[name] = deadline
    return values.Hash(texts, deadlines)


cdef size_t pass_node(PyObject* items, Spot* spot, size_t left) noexcept:
    """Passes over as many of the items that are left as fit in one node, and returns their count."""
    cdef size_t count = 1, size = (<Chunks>items).step(spot).size + 2
    cdef Spot ahead = spot[0]
    while count < left:
        size += (<Chunks>items).step(&ahead).size + 2
        if size > NODE_BYTES:
            break
        spot[0], count = ahead, count + 1
    return count
