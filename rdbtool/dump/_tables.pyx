"""Fills columns with a row for each key or for each element, and passes them on in batches."""

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, Spool, put, put_byte, put_unsigned
from rdbkit.kernels._fingerprints cimport quick_hash
from rdbkit.kernels._span cimport Item, item_bytes, spell
from rdbkit.protocol._slots cimport slot_at
from rdbkit.rdb.grammar._visitor cimport (
    KIND_BITMAP, KIND_FOREIGN, KIND_LIST, KIND_MODULE, KIND_SET, NO_DEADLINE, Head, Id, Visitor, encoding_of
)
from rdbkit.rdb.memory._weigher cimport Weigher
from rdbkit.rdb.modules._reader cimport ModuleReader
from rdbtool.dump._columns cimport BATCH_ROWS, Labels, Numbers, Texts, add_double, add_int, add_long
from rdbtool.report._patterns cimport PrefixRules

import json

from rdbkit.jsonl.shapes import opaque_json
from rdbkit.kernels._buffer import chunks_of
from rdbkit.rdb.read._packed import Packed
from rdbkit.text import to_base64
from rdbkit.values import TYPE_NAMES, ModuleValue

cdef enum:
    BATCH_BYTES = 4 << 20

cdef int64_t END_OF_YEAR_9999 = 253402300799999  # Query engines fail on much later times.
cdef tuple TYPES = tuple([name.encode() for name in TYPE_NAMES])


cdef inline int add_deadline(Numbers column, int64_t deadline) except -1:
    return add_long(column, min(max(deadline, 0), END_OF_YEAR_9999), deadline != NO_DEADLINE)


cdef inline int add_type(Labels column, Head head) except -1:
    cdef bytes name = <bytes>TYPES[<int>head.encoding.kind]
    return column.add(name, len(name), head.encoding.kind)


cdef inline int add_item(Texts column, Item* item) except -1:
    if item == NULL:
        return column.add_null()
    spell(item)
    return column.add(item.data, item.size)


cdef bytes undecoded_json(value):
    """Gives the value as a line of JSON Lines has it."""
    if not isinstance(value, ModuleValue):
        return opaque_json(value)
    members = {"module": value.module, "version": value.version, "data": to_base64(value.data)}
    return json.dumps(members, separators=(",", ":")).encode()


cdef dict taken(dict columns):
    return {name: column.take() for name, column in columns.items()}


@cython.final
cdef class KeyTable(Weigher):
    cdef object emit
    cdef PrefixRules rules
    cdef dict columns
    cdef Texts key
    cdef Labels type, encoding, prefix
    cdef Numbers db, size, elements, expiry, memory, slot_number, idle, frequency
    cdef readonly uint64_t keys

    def __init__(self, emit, PrefixRules rules not None, holder):
        Weigher.__init__(self, holder.design, holder.is_loaded)
        self.emit, self.rules = emit, rules
        self.key, self.type, self.encoding, self.prefix = Texts(), Labels(), Labels(), Labels()
        self.db, self.size, self.elements, self.expiry = Numbers(), Numbers(), Numbers(), Numbers()
        self.memory, self.slot_number, self.idle, self.frequency = Numbers(), Numbers(), Numbers(), Numbers()
        self.columns = dict(
            db=self.db, key=self.key, type=self.type, encoding=self.encoding, bytes=self.size,
            elements=self.elements, expiry=self.expiry, memory_bytes=self.memory, prefix=self.prefix,
            slot=self.slot_number, idle_seconds=self.idle, frequency=self.frequency,
        )

    def finish(self):
        if self.db.rows:
            self.emit(taken(self.columns))

    cdef int end_key(self, Head head) except -1 with gil:
        cdef Py_ssize_t size
        cdef const char* encoding = PyUnicode_AsUTF8AndSize(encoding_of(head).name, &size)
        add_int(self.db, head.db, True)
        self.key.add(head.key.data, head.key.size)
        add_type(self.type, head)
        self.encoding.add(<const uint8_t*>encoding, size, hash(encoding_of(head).name))
        add_long(self.size, head.size, True)
        add_long(self.elements, head.elements, True)
        add_deadline(self.expiry, head.deadline)
        add_long(self.memory, <int64_t>self.weigh(head).reported, True)
        self.rules.apply(head.key.data, head.key.size)
        self.prefix.add(self.rules.pattern, self.rules.size, self.rules.hash)
        add_int(self.slot_number, slot_at(head.key.data, head.key.size), True)
        add_long(self.idle, head.idle_seconds, head.idle_seconds >= 0)
        add_int(self.frequency, head.frequency, head.frequency >= 0)
        self.keys += 1
        if self.db.rows == BATCH_ROWS or self.key.values.size >= BATCH_BYTES:
            self.finish()


@cython.final
cdef class ElementTable(Visitor):
    """A full batch is passed on only when the next row begins, because a member's expiry time follows it."""

    cdef object emit, ledger
    cdef PrefixRules rules
    cdef dict columns
    cdef Labels key, type, prefix
    cdef Texts entry_name, name, value
    cdef Numbers db, expiry, slot_number, index, score, element_expiry
    cdef ModuleReader modules
    cdef Spool decoded
    cdef bint is_decoded
    cdef Head head
    cdef Buffer place  # This is the ID of a stream's entry, or the path in a path hash.
    cdef bint has_place, has_rows, has_lost_ttls
    cdef uint64_t member_hash  # This is of the latest member of a set.
    cdef size_t key_slot
    cdef uint64_t key_hash, position
    cdef readonly uint64_t keys

    def __init__(self, emit, PrefixRules rules not None, ledger):
        self.wants_content = self.wants_module_body = True
        self.emit, self.rules, self.ledger = emit, rules, ledger
        self.modules, self.decoded, self.place = ModuleReader(), Spool(), Buffer()
        self.key, self.type, self.prefix = Labels(), Labels(), Labels()
        self.entry_name, self.name, self.value = Texts(), Texts(), Texts()
        self.db, self.expiry, self.slot_number = Numbers(), Numbers(), Numbers()
        self.index, self.score, self.element_expiry = Numbers(), Numbers(), Numbers()
        self.columns = dict(
            db=self.db, key=self.key, type=self.type, expiry=self.expiry, prefix=self.prefix,
            slot=self.slot_number, index=self.index, entry=self.entry_name, field=self.name, value=self.value,
            score=self.score, element_expiry=self.element_expiry,
        )

    def finish(self):
        if self.db.rows:
            self.emit(taken(self.columns))

    cdef int begin_key(self, Head head) except -1 with gil:
        self.head, self.position, self.has_place, self.has_rows = head, 0, False, False
        self.has_lost_ttls, self.key_hash = False, quick_hash(head.key.data, head.key.size, 0)
        self.key_slot = slot_at(head.key.data, head.key.size)
        return self.rules.apply(head.key.data, head.key.size)

    cdef int add_row(self, Item* name, Item* value, const uint64_t* index, const double* score) except -1:
        cdef Head head = self.head
        cdef size_t held = self.value.values.size + self.name.values.size + self.entry_name.values.size
        if self.db.rows == BATCH_ROWS or held + self.key.labels.values.size >= BATCH_BYTES:
            self.finish()
        self.has_rows = True
        add_int(self.db, head.db, True)
        self.key.add(head.key.data, head.key.size, self.key_hash)
        add_type(self.type, head)
        add_deadline(self.expiry, head.deadline)
        self.prefix.add(self.rules.pattern, self.rules.size, self.rules.hash)
        add_int(self.slot_number, self.key_slot, True)
        add_long(self.index, 0 if index == NULL else index[0], index != NULL)
        if self.has_place:
            self.entry_name.add(self.place.data, self.place.size)
        else:
            self.entry_name.add_null()
        add_item(self.name, name)
        add_item(self.value, value)
        add_double(self.score, 0 if score == NULL else score[0], score != NULL)
        return add_deadline(self.element_expiry, NO_DEADLINE)

    cdef int element(self, Item* item) except -1 with gil:
        self.add_row(NULL, item, &self.position if self.head.encoding.kind == KIND_LIST else NULL, NULL)
        self.position += 1
        if self.head.encoding.kind == KIND_SET:
            self.member_hash = quick_hash(item.data, item.size, 0)

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 with gil:
        self.add_row(name, value, NULL, NULL)
        return 0 if deadline == NO_DEADLINE else self.set_latest_deadline(deadline)

    cdef int member_deadline(self, Item* name, int64_t deadline) except -1 with gil:
        """KeyDB lists its TTLs after the whole value, when the rows may have been passed on already."""
        spell(name)
        if self.head.encoding.kind == KIND_SET and quick_hash(name.data, name.size, 0) == self.member_hash:
            return self.set_latest_deadline(deadline)
        if not self.has_lost_ttls:
            self.has_lost_ttls = True
            kind = "member_ttls" if self.head.encoding.kind == KIND_SET else "field_ttls"
            self.ledger.lose(kind, item_bytes(&self.head.key))

    cdef int set_latest_deadline(self, int64_t deadline) except -1:
        cdef Numbers column = self.element_expiry
        column.rows -= 1
        column.present -= column.presence[column.rows // 8] >> column.rows % 8 & 1
        column.values.size -= 8
        return add_deadline(column, deadline)

    cdef int scored(self, Item* member, double score) except -1 with gil:
        return self.add_row(NULL, member, NULL, &score)

    cdef int slot(self, uint64_t index, Item* value) except -1 with gil:
        return self.add_row(NULL, value, &index, NULL)

    cdef int path(self, Item* name) except -1 with gil:
        self.place.size, self.has_place = 0, True
        spell(name)
        return put(self.place, name.data, name.size)

    cdef int entry(self, Id id) except -1 with gil:
        self.position += self.has_place
        self.place.size, self.has_place = 0, True
        put_unsigned(self.place, id.ms)
        put_byte(self.place, b"-")
        return put_unsigned(self.place, id.seq)

    cdef int entry_field(self, Item* name, Item* value) except -1 with gil:
        return self.add_row(name, value, &self.position, NULL)

    cdef int module(self, Head head, object cursor) except -1 with gil:
        self.is_decoded = self.modules.read(head.module_id, cursor, self.decoded)

    cdef int end_key(self, Head head) except -1 with gil:
        cdef Item item
        cdef bytes text
        cdef int kind = head.encoding.kind
        if kind == KIND_MODULE or kind == KIND_BITMAP or kind == KIND_FOREIGN:
            text = b"".join(chunks_of(self.decoded.finish()))
            if kind != KIND_MODULE or not self.is_decoded:
                text = undecoded_json(Packed(encoding_of(head), head.body).decode())
            item.data, item.size = text, len(text)
            self.add_row(NULL, &item, NULL, NULL)
        elif not self.has_rows:  # A stream can be empty.
            self.add_row(NULL, NULL, NULL, NULL)
        self.keys += 1
