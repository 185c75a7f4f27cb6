"""Defines Record, which holds one key, and the visitors that collect records in batches."""

cimport cython
from libc.stdint cimport int64_t, uint32_t

from rdbkit.kernels._buffer cimport Buffer, put
from rdbkit.kernels._span cimport Span, item_bytes, left_in
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, EncodingFields, Head, Visitor, encoding_of
from rdbkit.rdb.read._checks cimport Checker
from rdbkit.rdb.read._packed cimport Packed

from rdbkit.plain import as_bytes
from rdbkit.rdb.modules.registry import decode_module
from rdbkit.values import as_value, type_name


@cython.final
@cython.no_gc
cdef class Record:
    """Holds a key with its database, expiry time, eviction data and value."""

    def __init__(
        self,
        key,
        value,
        *,
        uint64_t db=0,
        expires_at_ms=None,
        idle_seconds=None,
        frequency=None,
        bint no_evict=False,
        metadata=(),
    ):
        self.db, self.key = db, key if type(key) is bytes else as_bytes(key)
        self._content = value if type(value) is bytes or type(value) is Packed else as_value(value)
        self.expires_at_ms, self.idle_seconds, self.frequency = expires_at_ms, idle_seconds, frequency
        self.no_evict, self.metadata = no_evict, tuple(metadata)

    @property
    def type(self):
        if isinstance(self._content, Packed):
            return (<Packed>self._content).encoding.type
        return type_name(self._content)

    @property
    def value(self):
        """The value is decoded on first use and then kept, so changes to it are written with the record."""
        if isinstance(self._content, Packed):
            self._stored, self._content = self._content, self._content.decode()
        return self._content

    @value.setter
    def value(self, value):
        self._stored, self._content = as_stored(self), as_value(value)

    @property
    def size(self):
        """This is the bytes that the key took in its file. It is None for a new record, like the next two."""
        return self._size or None

    @property
    def encoding(self):
        stored = as_stored(self)
        return stored.encoding.name if isinstance(stored, Packed) else stored and stored[0]

    @property
    def memory(self):
        """This is an estimate of MEMORY USAGE."""
        stored = as_stored(self)
        if not isinstance(stored, Packed):
            return stored and stored[1]
        return self._origin and self._origin.memory_of(self.key, stored, self.expires_at_ms is not None)

    @property
    def decoded(self):
        """This is a module's value as a typed value, or None. It is made anew on each use."""
        return decode_module(self.value) if self.type == "module" else None

    @property
    def _packed(self):
        """This works only for a record whose value has not been decoded."""
        return <Packed?>self._content

    def parts(self):
        """Returns the value in parts of its own type, for a collection too large to hold at once."""
        return self._content.parts() if isinstance(self._content, Packed) else iter((self._content,))

    def __repr__(self):
        return f"<Record {self.type} {self.key!r} in db {self.db}>"

    def __reduce__(self):
        """Pickles the decoded value, since the packed bytes may be in a temporary file."""
        value = self._content.decode() if isinstance(self._content, Packed) else self._content
        names = ("db", "expires_at_ms", "idle_seconds", "frequency", "no_evict", "metadata", "_origin")
        state = {name: getattr(self, name) for name in names}
        state.update(_size=self._size, _stored=(self.encoding, self.memory))
        return Record, (self.key, value), (None, state)


cdef object as_stored(Record record):
    """Returns the value as it was read, or for a copy its encoding and memory, or None."""
    return record._content if isinstance(record._content, Packed) else record._stored


cdef Packed packed_of(Head head, bint checked):
    cdef Packed packed = Packed.__new__(Packed)
    packed.encoding, packed.body = encoding_of(head), head.body
    packed.traits, packed.elements, packed.checked = head.traits, head.elements, checked
    return packed


cdef Record record_of(Head head, bint checked):
    cdef Record record = Record.__new__(Record)
    record.db, record.key, record._content = head.db, item_bytes(&head.key), packed_of(head, checked)
    record.no_evict, record.metadata, record._size = head.no_evict, head.metadata, head.size
    if head.deadline != NO_DEADLINE:
        record.expires_at_ms = head.deadline
    if head.idle_seconds >= 0:
        record.idle_seconds = head.idle_seconds
    if head.frequency >= 0:
        record.frequency = head.frequency
    return record


@cython.final
cdef class Collector(Visitor):
    """Appends each record to `batch`, with its value packed and not yet checked."""

    cdef public list batch

    def __init__(self):
        self.wants_body = True
        self.batch = []

    def extra(self, record):
        self.batch.append(record)

    cdef int end_key(self, Head head) except -1 with gil:
        self.batch.append(record_of(head, False))


cdef struct Sighting:
    # This is what a helper keeps of a Head.
    const EncodingFields* encoding
    Span span
    uint64_t db, offset, size, elements
    int64_t deadline, idle_seconds
    int frequency, traits
    uint32_t key_size
    bint no_evict


@cython.final
cdef class CheckingLister(Checker):
    """Helps a CheckingCollector, which alone makes the Python objects."""

    cdef Buffer sightings, names

    def __init__(self):
        Checker.__init__(self)
        self.wants_span, self.sightings, self.names = True, Buffer(), Buffer()

    cdef int end_key(self, Head head) except -1 nogil:
        cdef Sighting seen
        seen.encoding, seen.span, seen.db, seen.size = head.encoding, head.span, head.db, head.size
        seen.elements, seen.traits, seen.no_evict = head.elements, head.traits, head.no_evict
        seen.deadline, seen.idle_seconds, seen.frequency = head.deadline, head.idle_seconds, head.frequency
        seen.key_size, seen.offset = head.key.size, head.offset
        put(self.names, head.key.data, head.key.size)
        put(self.sightings, &seen, sizeof(Sighting))
        return Checker.end_key(self, head)


@cython.final
cdef class CheckingCollector(Checker):
    cdef public list batch

    def __init__(self, *, checks_keys=True):
        Checker.__init__(self, checks_keys=checks_keys)
        self.wants_body = True
        self.batch = []

    def extra(self, record):
        Checker.extra(self, record)
        self.batch.append(record)

    def helper(self):
        cdef Checker helper = self.as_helper(CheckingLister())
        helper.checks_keys = False  # The batch must end at a repeat just where it would without a helper.
        return helper

    def absorb(self, CheckingLister helper not None):
        cdef Head head = Head()
        cdef const Sighting* seen = <Sighting*>helper.sightings.data
        Checker.absorb(self, helper)
        head.key.data, head.metadata = helper.names.data, ()
        for _ in range(helper.sightings.size // sizeof(Sighting)):
            head.encoding, head.body = seen.encoding, seen.span.at[:left_in(&seen.span)]
            head.db, head.size, head.elements, head.traits = seen.db, seen.size, seen.elements, seen.traits
            head.deadline, head.idle_seconds = seen.deadline, seen.idle_seconds
            head.frequency, head.no_evict, head.key.size = seen.frequency, seen.no_evict, seen.key_size
            if self.checks_keys:
                self.keys.add(head.key.data, head.key.size, head.db, seen.offset)
            self.batch.append(record_of(head, True))
            head.key.data += seen.key_size
            seen += 1
        helper.sightings.size = helper.names.size = 0

    cdef int end_key(self, Head head) except -1 with gil:
        Checker.end_key(self, head)
        self.batch.append(record_of(head, True))
