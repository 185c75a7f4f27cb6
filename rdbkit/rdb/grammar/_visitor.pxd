from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from rdbkit.kernels._span cimport Item, Span, count_of


cdef enum:
    NO_DEADLINE = -1


cdef enum Kind:  # The order is that of rdbkit.values.TYPE_NAMES.
    KIND_STRING
    KIND_LIST
    KIND_SET
    KIND_ZSET
    KIND_HASH
    KIND_STREAM
    KIND_ARRAY
    KIND_MODULE
    KIND_PATH_HASH
    KIND_BITMAP
    KIND_FOREIGN


cpdef enum Layout:
    STRING
    STRINGS
    PAIRS
    TEXT_SCORES
    BINARY_SCORES
    ONE_CONTAINER
    NODES
    TAGGED_NODES
    TTL_FIRST_PAIRS
    TTL_LAST_PAIRS
    TTL_CONTAINER
    STREAM
    ARRAY
    MODULE
    PATHS
    BITMAP
    FOREIGN
    # _rewrite.pyx turns the rest into the layouts above, so no visitor meets them.
    TEMPLATE_CONTAINER
    TEMPLATE_STRINGS
    NAMES_AND_CONTAINER
    NAMES_AND_STRINGS
    JSON_TEXT
    SECONDS_LAST_PAIRS
    BLOOM
    CHUNKED_BLOOM
    COUNT_MIN
    TOP_K
    CUCKOO
    CRON
    RATE_LIMIT


cpdef enum Container:
    NO_CONTAINER
    LISTPACK
    ZIPLIST
    INTSET
    ZIPMAP


cpdef enum Trait:
    FIELD_TTL = 1
    FAR_FIELD_TTL = 2  # A field expires later than Redis can store.
    PADDED_BACKLEN = 4  # See _containers.pyx.
    TIGHT_BACKLEN = 8
    WRONG_STREAM_LENGTH = 16
    LONG_ITEM = 32  # An item is too long for a compact encoding. Only `wants_content` detects this.
    UNCOMPRESSED = 64  # Nothing so far was compressed, so the producer may have had compression off.
    FLAW = 128  # Servers load this fault without noticing it. A strict visitor gets an error instead.
    MEMBER_TTL = 256  # A member of a set has a TTL.


cdef struct Id:
    uint64_t ms
    uint64_t seq


cdef struct StreamState:
    Id last_id
    Id max_deleted_id  # This field and the next exist from stream version 2.
    uint64_t entries_added


cdef struct EncodingFields:
    # This is how a Head refers to its Encoding, since only the holder of the GIL may count a reference.
    PyObject* owner
    int code
    Kind kind
    Layout layout
    Container container
    int stream_version
    bint has_minimum


cdef class Encoding:
    cdef EncodingFields fields
    cdef readonly int code
    cdef readonly str type
    cdef readonly str name
    cdef readonly Layout layout
    cdef readonly Container container
    cdef readonly int stream_version
    cdef readonly bint has_minimum
    cdef Kind kind


cdef class Head:
    cdef uint64_t db
    cdef Item key  # `key.data` is never NULL, even for an integer.
    cdef const EncodingFields* encoding
    cdef int stored_code  # This is the type byte in the file. It differs for a rewritten value.
    cdef int64_t deadline
    cdef int64_t idle_seconds  # This field and the next are -1 when absent.
    cdef int frequency
    cdef bint no_evict
    cdef tuple metadata
    cdef uint64_t offset
    cdef uint64_t next_index  # Only an array has this.
    # The remaining fields are set before `end_key` is called.
    cdef uint64_t size
    cdef uint64_t elements
    cdef uint64_t expiring_fields
    cdef int64_t last_field_deadline
    cdef uint64_t module_id
    cdef size_t module_id_size  # This many bytes of the body precede the module's own fields.
    cdef int traits
    cdef object body
    cdef Span span


cdef class Visitor:
    cdef bint wants_content
    cdef bint skips_strings
    cdef bint wants_sizes
    cdef bint wants_body
    cdef bint wants_module_body
    cdef bint wants_span
    cdef bint strict
    cdef bint skims

    cdef bint shares_value(self, Head head) except -1
    cdef int resume_key(self, Head head) except -1
    cdef bint absorb_elements(self, Visitor helper, Head part) except -1

    cdef int expect_keys(self, uint64_t count) except -1 nogil
    cdef int begin_key(self, Head head) except -1 nogil
    cdef int end_key(self, Head head) except -1 nogil
    cdef int drop_key(self, Head head) except -1 nogil

    cdef int sized(self, Head head, const Item* item, size_t size, size_t value_size) except -1 nogil
    cdef int node(self, size_t size) except -1 nogil

    cdef int expect_elements(self, uint64_t count) except -1 nogil
    cdef int element(self, Item* item) except -1 nogil
    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 nogil
    cdef int member_deadline(self, Item* name, int64_t deadline) except -1 nogil
    cdef int path(self, Item* name) except -1 nogil
    cdef int scored(self, Item* member, double score) except -1 nogil
    cdef int slot(self, uint64_t index, Item* value) except -1 nogil
    cdef int module(self, Head head, object cursor) except -1 nogil

    cdef int entry(self, Id id) except -1 nogil
    cdef int entry_field(self, Item* name, Item* value) except -1 nogil
    cdef int stream_state(self, StreamState* state) except -1 nogil
    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 nogil
    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 nogil
    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 nogil
    cdef int owned(self, Id id) except -1 nogil
    cdef int nacked(self, Id id) except -1 nogil
    cdef int end_group(self) except -1 nogil
    cdef int idempotency(self, uint64_t duration_seconds, uint64_t max_size) except -1 nogil
    cdef int producer(self, bytes name) except -1 nogil
    cdef int produced(self, bytes idempotent_id, Id id) except -1 nogil
    cdef int end_idempotency(self, uint64_t added, uint64_t duplicates) except -1 nogil


cdef inline Encoding encoding_of(Head head):
    return <Encoding>head.encoding.owner


cdef inline bint is_opaque(Head head) noexcept nogil:
    return head.encoding.kind >= KIND_MODULE and head.encoding.kind != KIND_PATH_HASH


cdef inline bint has_metadata(Head head) noexcept nogil:
    return count_of(head.metadata) > 0


cdef inline bint precedes(Id a, Id b) noexcept nogil:
    return a.ms < b.ms or (a.ms == b.ms and a.seq < b.seq)
