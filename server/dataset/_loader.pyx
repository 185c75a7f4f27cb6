"""Puts an RDB's keys into the keyspace."""

cimport cython

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.kernels._span cimport Item, item_bytes
from rdbkit.rdb.grammar._cursor cimport CONTENT, Cursor, read_string
from rdbkit.rdb.grammar._visitor cimport (
    FIELD_TTL, KIND_FOREIGN, KIND_MODULE, KIND_STRING, MEMBER_TTL, NO_DEADLINE, Head
)
from rdbkit.rdb.read._checks cimport Checker
from rdbkit.rdb.read._records cimport packed_of
from server.core.algorithms._blocks cimport text_of
from server.core.keyspace._store cimport Store

from rdbkit.rdb.read._checks import repeated_key
from server.core.types.kinds import from_packed

cdef enum:
    COMPRESSED = 0xC3
    MOST_PACKED_ELEMENTS = 10000  # Unpacking more on first use would make clients wait.


@cython.final
cdef class Loader(Checker):
    """Checks each key and stores it, packed until a command needs it."""

    cdef list databases
    cdef Buffer scratch
    cdef readonly list extras
    cdef readonly size_t expired
    cdef readonly bint has_idle_times, has_frequencies
    cdef object other, ledger

    def __init__(self, list databases not None, other, ledger):
        """`other` is a function that returns a database whose number is past the end of the list."""
        Checker.__init__(self)
        self.wants_body = True
        self.databases, self.extras, self.scratch = databases, [], Buffer()
        self.other, self.ledger = other, ledger

    def extra(self, record):
        Checker.extra(self, record)
        self.extras.append(record)

    cdef int end_key(self, Head head) except -1 with gil:
        if self.members.seen.small_count:
            self.members.reset()
        cdef bint is_there = head.db < <size_t>len(self.databases)
        cdef Store db = self.databases[head.db] if is_there else self.other(head.db)
        key = item_bytes(&head.key)
        if db.keys.find(text_of(key)) >= 0:
            raise repeated_key(key, head.db, head.offset)
        if head.deadline != NO_DEADLINE and head.deadline < db.shared.now_ms and db.shared.expires:
            self.expired += 1
            return 0
        if head.encoding.kind == KIND_FOREIGN:
            self.ledger.lose("foreign_keys", key)
            return 0
        if head.traits & MEMBER_TTL:
            self.ledger.lose("member_ttls", key)
        if head.no_evict:
            self.ledger.lose("no_evict", key)
        cdef Py_ssize_t position = db.place(key, -1, self.stored(head))
        if head.deadline != NO_DEADLINE:
            db.keys.set_deadline(position, head.deadline)
        if head.idle_seconds >= 0 or head.frequency >= 0:
            frequency = None if head.frequency < 0 else head.frequency
            db.set_usage(key, 1000 * <object>max(head.idle_seconds, 0), frequency)
            self.has_idle_times |= head.idle_seconds >= 0
            self.has_frequencies |= head.frequency >= 0
        for each in head.metadata:
            self.ledger.lose("key_metadata", key, each.module)
        self.key_count += 1

    cdef object stored(self, Head head):
        cdef Item item
        cdef bint is_small = type(head.body) is bytes
        if is_small and head.encoding.kind == KIND_STRING and (<bytes>head.body)[0] != COMPRESSED:
            read_string(Cursor.over_bytes(head.body), &item, self.scratch, CONTENT)
            return item_bytes(&item)
        packed = packed_of(head, True)
        # Active expiry must know a hash's field TTLs. A set loses its TTLs, and a bitmap becomes a string.
        is_small &= not head.traits & (FIELD_TTL | MEMBER_TTL) and head.encoding.kind <= KIND_MODULE
        if is_small and head.elements <= MOST_PACKED_ELEMENTS:
            return packed
        return from_packed(packed)
