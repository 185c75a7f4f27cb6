"""Turns the keyspace into records, packing the common values straight from borrowed references.

Values are packed for the newest servers. The writer encodes them again for a target that needs it.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.math cimport isinf
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy

from rdbkit.kernels._buffer cimport Buffer, put, put_byte, put_literal, put_little
from rdbkit.kernels._text cimport parse_canonical_integer, put_double
from rdbkit.rdb.grammar._pack cimport end_listpack, put_entry, put_length, put_string, start_listpack
from rdbkit.rdb.grammar._visitor cimport LONG_ITEM, Encoding
from rdbkit.rdb.read._packed cimport Packed
from rdbkit.rdb.read._records cimport Record
from server.core.algorithms._table cimport TimedSlot, timed_at
from server.core.keyspace._store cimport Store
from server.core.types._order cimport Ranked, is_before
from server.dataset._borrowed cimport (
    Pair,
    clone,
    copy_of,
    data_of,
    float_of,
    has_type,
    mapping_size,
    next_pair,
    size_of,
    slot_in,
    slot_offset,
)

from rdbkit.rdb import dialects
from rdbkit.rdb.write.encode import COMPACT_ITEM_BYTES, LIST_NODE_BYTES
from server.core.types.hash import Hash
from server.core.types.kinds import to_value
from server.core.types.list import List
from server.core.types.set import Set
from server.core.types.sorted_set import SortedSet


cdef extern from "Python.h":
    ctypedef int (*visitproc)(PyObject*, void*) except -1

    ctypedef struct PyTypeObject:
        int (*tp_traverse)(PyObject*, visitproc, void*) except -1

    PyTypeObject* Py_TYPE(PyObject* value)
    const char* PyByteArray_AS_STRING(PyObject* data)
    Py_ssize_t PyByteArray_GET_SIZE(PyObject* data)

cdef enum:
    BATCH_BYTES = 1 << 18
    RECORD_BYTES = 200
    BARE_NODE = 1
    PACKED_NODE = 2

cdef Py_ssize_t FIELDS = slot_offset(Hash.fields), SOONEST = slot_offset(Hash.soonest_deadline)
cdef Py_ssize_t MEMBERS = slot_offset(Set.members), IS_INTSET = slot_offset(Set._is_intset)
cdef Py_ssize_t SCORES = slot_offset(SortedSet.scores), ITEMS = slot_offset(List.items)
cdef Py_ssize_t LONGEST_COMPACT = COMPACT_ITEM_BYTES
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
        record.db, record.key, record.metadata = number, copy_of(slot.slot.key), ()
        record._content = packer.content_of(slot.slot.value)
        if slot.rank:
            record.expires_at_ms = max(slot.deadline, 0)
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
    """A collection is compact for as long as its mapping is a dict."""

    cdef Buffer body, blob, row, text
    cdef int traits

    def __init__(self):
        self.body, self.blob, self.row, self.text = Buffer(), Buffer(), Buffer(), Buffer()

    cdef object content_of(self, PyObject* value):
        cdef Packed copy
        self.body.shrink()
        self.row.shrink()
        self.traits = 0
        if has_type(value, <void*>bytes):
            put_string(self.body, data_of(value), size_of(value))
            return self.packed(STRING, 1)
        if has_type(value, <void*>Packed):
            copy = Packed.__new__(Packed)
            copy.encoding, copy.body = (<Packed>value).encoding, copy_of(<PyObject*>(<Packed>value).body)
            copy.traits, copy.elements, copy.checked = (<Packed>value).traits, (<Packed>value).elements, True
            return copy
        if has_type(value, <void*>bytearray):
            put_string(self.body, <unsigned char*>PyByteArray_AS_STRING(value), PyByteArray_GET_SIZE(value))
            return self.packed(STRING, 1)
        if has_type(value, <void*>Hash) and slot_in(value, SOONEST)[0] == <PyObject*>None:
            return self.strings(slot_in(value, FIELDS)[0], dialects.HASH_LISTPACK, dialects.HASH_TABLE, True)
        if has_type(value, <void*>Set) and slot_in(value, IS_INTSET)[0] == <PyObject*>True:
            return self.integers(slot_in(value, MEMBERS)[0])
        if has_type(value, <void*>Set):
            return self.strings(slot_in(value, MEMBERS)[0], dialects.SET_LISTPACK, dialects.SET_TABLE, False)
        if has_type(value, <void*>SortedSet):
            return self.scores(slot_in(value, SCORES)[0])
        if has_type(value, <void*>List):
            return self.nodes(slot_in(value, ITEMS)[0])
        return to_value(clone(value))

    cdef Packed packed(self, Encoding encoding, size_t elements):
        cdef Packed made = Packed.__new__(Packed)
        made.encoding, made.body, made.elements = encoding, self.body.to_bytes(), elements
        made.traits, made.checked = self.traits, True
        return made

    cdef int put_item(self, PyObject* item, bint is_compact) except -1:
        if is_compact:
            return put_entry(self.blob, data_of(item), size_of(item))
        self.traits |= LONG_ITEM * (size_of(item) > LONGEST_COMPACT)
        return put_string(self.body, data_of(item), size_of(item))

    cdef int put_listpack(self, size_t entries) except -1:
        end_listpack(self.blob, entries)
        return put_string(self.body, self.blob.data, self.blob.size)

    cdef Packed strings(self, PyObject* mapping, Encoding compact, Encoding table, bint with_values):
        cdef bint is_compact = has_type(mapping, <void*>dict)
        cdef size_t count = mapping_size(mapping)
        cdef Py_ssize_t position = 0
        cdef Pair pair
        start_listpack(self.blob) if is_compact else put_length(self.body, count)
        while next_pair(mapping, &position, &pair):
            self.put_item(pair.key, is_compact)
            if with_values:
                self.put_item(pair.value, is_compact)
        if is_compact:
            self.put_listpack(count << with_values)
        return self.packed(compact if is_compact else table, count)

    cdef Packed integers(self, PyObject* mapping):
        cdef size_t count = mapping_size(mapping), index
        cdef Py_ssize_t position = 0
        cdef Pair pair
        cdef int64_t number
        cdef int width = 2
        while next_pair(mapping, &position, &pair):
            parse_canonical_integer(data_of(pair.key), size_of(pair.key), &number)
            put(self.row, &number, sizeof(number))
            while width < 8 and not -(1LL << 8 * width - 1) <= number < 1LL << 8 * width - 1:
                width *= 2
        qsort(self.row.data, count, sizeof(number), by_number)
        self.blob.size = 0
        put_little(self.blob, count << 32 | width, 8)
        for index in range(count):
            put_little(self.blob, (<int64_t*>self.row.data)[index], width)
        put_string(self.body, self.blob.data, self.blob.size)
        return self.packed(dialects.SET_INTSET, count)

    cdef Packed scores(self, PyObject* mapping):
        cdef size_t count = mapping_size(mapping), index
        cdef Py_ssize_t position = 0
        cdef Pair pair
        cdef Ranked entry
        cdef uint64_t bits
        while next_pair(mapping, &position, &pair):
            entry.score, entry.member = float_of(pair.value), pair.key
            put(self.row, &entry, sizeof(entry))
        qsort(self.row.data, count, sizeof(entry), by_rank)
        if not has_type(mapping, <void*>dict):
            put_length(self.body, count)
            for index in reversed(range(count)):  # A skip list loads fastest from its end.
                entry = (<Ranked*>self.row.data)[index]
                self.put_item(entry.member, False)
                memcpy(&bits, &entry.score, 8)
                put_little(self.body, bits, 8)
            return self.packed(dialects.ZSET_SKIPLIST, count)
        start_listpack(self.blob)
        for index in range(count):
            entry = (<Ranked*>self.row.data)[index]
            self.put_item(entry.member, True)
            self.text.size = 0
            if isinf(entry.score):
                put_literal(self.text, "inf" if entry.score > 0 else "-inf")
            else:
                put_double(self.text, entry.score)
            put_entry(self.blob, self.text.data, self.text.size)
        self.put_listpack(2 * count)
        return self.packed(dialects.ZSET_LISTPACK, count)

    cdef Packed nodes(self, PyObject* deque):
        # Only this walk leaves the reference counts alone.
        Py_TYPE(deque).tp_traverse(deque, collect, <void*>self.row)
        cdef PyObject** items = <PyObject**>self.row.data
        cdef size_t count = self.row.size // sizeof(void*), start = 0, nodes = 0, end, index
        while start < count:
            start, nodes = node_end(items, start, count), nodes + 1
        put_length(self.body, nodes)
        start = 0
        while start < count:
            end = node_end(items, start, count)
            if <size_t>size_of(items[start]) > NODE_BYTES:
                put_byte(self.body, BARE_NODE)
                self.put_item(items[start], False)
            else:
                put_byte(self.body, PACKED_NODE)
                start_listpack(self.blob)
                for index in range(start, end):
                    self.put_item(items[index], True)
                self.put_listpack(end - start)
            start = end
        return self.packed(dialects.LIST_OF_LISTPACKS, count)


cdef int collect(PyObject* item, void* row) except -1:
    return put(<Buffer>row, &item, sizeof(item)) if has_type(item, <void*>bytes) else 0


cdef size_t node_end(PyObject** items, size_t start, size_t count) noexcept:
    cdef size_t end = start + 1, size = size_of(items[start]) + 2
    while end < count and size + size_of(items[end]) + 2 <= NODE_BYTES:
        size += size_of(items[end]) + 2
        end += 1
    return end


cdef int by_number(const void* a, const void* b) noexcept nogil:
    return ((<int64_t*>a)[0] > (<int64_t*>b)[0]) - ((<int64_t*>a)[0] < (<int64_t*>b)[0])


cdef int by_rank(const void* first, const void* second) noexcept nogil:
    return -1 if is_before((<Ranked*>first)[0], (<Ranked*>second)[0]) else 1
