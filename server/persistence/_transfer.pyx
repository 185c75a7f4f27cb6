"""Between an RDB's records and the keyspace, key by key."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t

from rdbkit._buffer cimport Buffer
from rdbkit._span cimport Item, item_bytes
from rdbkit.rdb._checks cimport Checker
from rdbkit.rdb._cursor cimport CONTENT, Cursor, read_string
from rdbkit.rdb._pack cimport put_string
from rdbkit.rdb._packed cimport Packed
from rdbkit.rdb._records cimport Record, packed_of
from rdbkit.rdb._visitor cimport FIELD_TTL, KIND_STRING, NO_DEADLINE, Encoding, Head
from server.core._store cimport Store
from server.core._table cimport TimedSlot, timed_at

from rdbkit.errors import Unsupported
from rdbkit.rdb._checks import repeated_key
from rdbkit.rdb.dialects import STRING
from server.core.types.kinds import from_value

cdef enum:
    COMPRESSED = 0xC3
    MOST_PACKED_ELEMENTS = 10000  # unpacking more would make clients wait
    BATCH_BYTES = 1 << 18
    RECORD_BYTES = 200

cdef Encoding STRING_ENCODING = STRING


@cython.final
cdef class Loader(Checker):
    """Checks each key and stores it, packed until a command needs it."""

    cdef list databases
    cdef Buffer scratch
    cdef readonly list extras
    cdef readonly size_t expired
    cdef readonly size_t annotated

    def __init__(self, list databases not None):
        Checker.__init__(self)
        self.wants_body = True
        self.databases, self.extras, self.scratch = databases, [], Buffer()

    def extra(self, record):
        Checker.extra(self, record)
        self.extras.append(record)

    cdef int end_key(self, Head head) except -1:
        if self.members.seen.small_count:
            self.members.reset()
        if head.db >= <size_t>len(self.databases):
            hint = f"Set `databases {head.db + 1}` or more."
            raise Unsupported(f"the key is in database {head.db}", hint=hint)
        cdef Store db = self.databases[head.db]
        key = item_bytes(&head.key)
        if db.keys.find(key) >= 0:
            raise repeated_key(key, head.db, head.offset)
        if head.deadline != NO_DEADLINE and head.deadline < db.shared.now_ms and db.shared.expires:
            self.expired += 1
            return 0
        cdef Py_ssize_t position = db.place(key, -1, self.stored(head))
        if head.deadline != NO_DEADLINE:
            db.keys.set_deadline(position, head.deadline)
        if head.idle_seconds >= 0 or head.frequency >= 0:
            frequency = None if head.frequency < 0 else head.frequency
            db.set_usage(key, 1000 * <object>max(head.idle_seconds, 0), frequency)
        self.annotated += bool(head.metadata)
        self.key_count += 1

    cdef object stored(self, Head head):
        cdef Item item
        cdef bint is_small = type(head.body) is bytes
        if is_small and head.encoding.kind == KIND_STRING and (<bytes>head.body)[0] != COMPRESSED:
            read_string(Cursor.over_bytes(head.body), &item, self.scratch, CONTENT)
            return item_bytes(&item)
        packed = packed_of(head, True)
        # The active cycle has to know the deadlines of fields.
        if is_small and head.elements <= MOST_PACKED_ELEMENTS and not head.traits & FIELD_TTL:
            return packed
        return from_value(packed.decode())


def record_batches(Store db not None, size_t number, bint with_idle_time):
    """Lists of records. Strings and packed values are copied without a change to their reference counts,
    each of which would cost a forked child a page of memory. Other values are as the keyspace holds them.
    """
    cdef size_t position, size = 0
    cdef TimedSlot* slot
    cdef Record record
    cdef Buffer scratch = Buffer()
    cdef list batch = []
    for position in range(db.keys.count):
        slot = timed_at(db.keys, position)
        record = Record.__new__(Record)
        record.db, record.key, record.metadata = number, copy_of(slot.slot.key), ()
        record._content = content_of(slot.slot.value, scratch)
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


cdef extern from "Python.h":
    const char* borrowed_data "PyBytes_AS_STRING"(PyObject* data)
    Py_ssize_t borrowed_size "PyBytes_GET_SIZE"(PyObject* data)
    bint has_type "Py_IS_TYPE"(PyObject* value, void* kind)


cdef inline bytes copy_of(PyObject* data):
    return borrowed_data(data)[:borrowed_size(data)]


cdef inline object content_of(PyObject* value, Buffer scratch):
    if not has_type(value, <void*>bytes) and not has_type(value, <void*>Packed):
        return <object>value
    cdef Packed copy = Packed.__new__(Packed)
    copy.checked = True
    if has_type(value, <void*>bytes):
        scratch.shrink()
        put_string(scratch, <const uint8_t*>borrowed_data(value), borrowed_size(value))
        copy.encoding, copy.body, copy.elements = STRING_ENCODING, scratch.to_bytes(), 1
    else:
        copy.encoding, copy.body = (<Packed>value).encoding, copy_of(<PyObject*>(<Packed>value).body)
        copy.traits, copy.elements = (<Packed>value).traits, (<Packed>value).elements
    return copy
