"""Defines the Visitor, which receives what the walk of an RDB finds.

There is one walk, and every consumer (totals, checks, JSON, decoding) is a Visitor of it.
"""

cimport cython

from rdbkit.values import TYPE_NAMES


@cython.final
cdef class Encoding:
    """Describes one type byte of a dialect: the data type that it holds and its layout."""

    def __init__(
        self, code, type, name, layout, container=NO_CONTAINER, *, stream_version=0, has_minimum=False
    ):
        self.code, self.type, self.name = code, type, name
        self.layout, self.container = layout, container
        self.stream_version, self.has_minimum = stream_version, has_minimum
        self.kind = TYPE_NAMES.index(type)
        self.fields = EncodingFields(
            <PyObject*>self, code, self.kind, layout, container, stream_version, has_minimum
        )

    @property
    def is_rewritten(self):
        return self.layout > FOREIGN

    def __repr__(self):
        return f"<{self.type} as {self.name}, type {self.code}>"


@cython.final
@cython.no_gc
cdef class Head:
    """Describes the key being walked. The walker reuses this object, so a visitor must copy what it keeps."""


cdef class Visitor:
    """The base class ignores every call. An Item is valid only during the call that passes it.

    A subclass says what it needs by setting these:

    wants_content      the bytes of strings and the calls for elements; otherwise they are only counted
    skips_strings      except for values of type string, which are only checked
    wants_sizes        the calls `sized` and `node`, which cost no decompressing
    wants_body         each value's raw bytes, in `head.body`
    wants_module_body  the same for module values, bitmaps and foreign values alone
    wants_span         for a helper, the place of those bytes in its run, in `head.span`
    strict             also refuse what a server loads only because it does not look
    skims              only the place where each value ends, so that containers stay unopened and uncounted

    A call may come without the GIL, so a method that uses Python objects is declared `with gil`.
    """

    def extra(self, record):
        """Receives a function library or a module's auxiliary data."""

    def finish(self):
        """Is called after the last record."""

    def helper(self):
        """Returns a visitor that another thread uses in place of this one, or None to see all keys itself.

        A helper sees runs of whole keys, and keeps what it finds. If it raises an error, it is dropped, and
        this visitor sees the run instead.
        """
        return Visitor() if type(self) is Visitor else None

    def absorb(self, helper):
        """Takes over what a helper found in one run, and empties it. The runs come in the file's order.

        It may return the offsets of keys in the run, to be shown those keys itself.
        """

    cdef bint shares_value(self, Head head) except -1:
        """Says whether helpers may see runs of the elements of this long value."""
        return True

    cdef int resume_key(self, Head head) except -1:
        """Is called on a helper in place of `begin_key`, before a run of elements."""

    cdef bint absorb_elements(self, Visitor helper, Head part) except -1:
        """Is `absorb` for such a run. It returns False to be shown the elements itself."""
        return True

    cdef int expect_keys(self, uint64_t count) except -1 nogil:
        """Receives the file's hint of the number of keys, which may be wrong."""

    cdef int begin_key(self, Head head) except -1 nogil:
        pass

    cdef int end_key(self, Head head) except -1 nogil:
        pass

    cdef int drop_key(self, Head head) except -1 nogil:
        """Is called in place of `end_key` for an empty collection, which servers skip."""

    cdef int sized(self, Head head, const Item* item, size_t size, size_t value_size) except -1 nogil:
        """Receives the size of a string value, or of an element outside any container.

        The content of `item` may be missing. Rely only on `item.data == NULL`, which marks an integer.
        """

    cdef int node(self, size_t size) except -1 nogil:
        """Receives the size of a container, or of a node of a list or a stream."""

    cdef int expect_elements(self, uint64_t count) except -1 nogil:
        """Receives the number of elements that a hash table claims."""

    cdef int element(self, Item* item) except -1 nogil:
        """Receives a string value, a list element or a set member."""

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 nogil:
        pass

    cdef int member_deadline(self, Item* name, int64_t deadline) except -1 nogil:
        """Receives the expiry time of a set's member, or of a field of KeyDB, after that member or field."""

    cdef int path(self, Item* name) except -1 nogil:
        """Starts a path of a path hash. Its fields follow."""

    cdef int scored(self, Item* member, double score) except -1 nogil:
        pass

    cdef int slot(self, uint64_t index, Item* value) except -1 nogil:
        """Receives an array element."""

    cdef int module(self, Head head, object cursor) except -1 nogil:
        """May read whole fields of a module's value from the Cursor. The walk skips the others."""

    cdef int entry(self, Id id) except -1 nogil:
        """Starts a stream entry that is not deleted. Its fields follow."""

    cdef int entry_field(self, Item* name, Item* value) except -1 nogil:
        pass

    cdef int stream_state(self, StreamState* state) except -1 nogil:
        """Is called once, after the entries."""

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 nogil:
        pass

    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 nogil:
        pass

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 nogil:
        pass

    cdef int owned(self, Id id) except -1 nogil:
        """Receives a pending ID of the latest consumer."""

    cdef int nacked(self, Id id) except -1 nogil:
        pass

    cdef int end_group(self) except -1 nogil:
        pass

    cdef int idempotency(self, uint64_t duration_seconds, uint64_t max_size) except -1 nogil:
        pass

    cdef int producer(self, bytes name) except -1 nogil:
        pass

    cdef int produced(self, bytes idempotent_id, Id id) except -1 nogil:
        pass

    cdef int end_idempotency(self, uint64_t added, uint64_t duplicates) except -1 nogil:
        pass
