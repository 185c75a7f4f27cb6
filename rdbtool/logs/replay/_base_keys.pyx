"""Sends the keys of the base that the commands touch to their shares, and copies the others as they are."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from rdbkit.kernels._buffer cimport Buffer, Sink, put_byte, room
from rdbkit.kernels._filter cimport KeyFilter
from rdbkit.kernels._fingerprints cimport Fingerprint, FingerprintSet, fingerprint
from rdbkit.protocol._slots cimport slot_at
from rdbkit.rdb.grammar._pack cimport put_length
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, Encoding, Head, Visitor, encoding_of
from rdbkit.rdb.read._checks cimport Checker
from rdbkit.rdb.read._records cimport record_of
from rdbkit.rdb.write._writer cimport put_record
from rdbtool.logs.replay._router cimport Router

cdef enum:
    SELECT_DB = 0xFE


cdef packed struct Mark:
    Fingerprint key
    uint64_t offset


@cython.final
cdef class Touched(KeyFilter):
    cdef Router router

    def __init__(self, Router router not None):
        self.router = router

    def __bool__(self):
        return True

    cdef int admits(self, uint64_t db, int kind, const uint8_t* key, size_t size) except -1 with gil:
        return self.router.is_touched(key, size)


@cython.final
cdef class Untouched(KeyFilter):
    """`databases` maps each database of the base that no flush emptied to its number after any swaps."""

    cdef Router router
    cdef object databases, dropped_slots
    cdef KeyFilter selection
    cdef int64_t db, final_db

    def __init__(self, Router router not None, databases, dropped_slots, KeyFilter selection not None):
        self.router, self.databases, self.db = router, databases, -1
        self.dropped_slots, self.selection = dropped_slots or None, selection or None

    def __bool__(self):
        return True

    cdef int admits(self, uint64_t db, int kind, const uint8_t* key, size_t size) except -1 with gil:
        if <int64_t>db != self.db:
            self.db, self.final_db = db, self.databases.get(db, -1)
        if self.final_db < 0 or (self.dropped_slots is not None and slot_at(key, size) in self.dropped_slots):
            return False
        if self.selection is not None and not self.selection.admits(self.final_db, kind, key, size):
            return False
        return not self.router.is_touched(key, size)


@cython.final
cdef class Extractor(Visitor):
    """`counts` has the numbers of keys, and of keys with a TTL, that were taken from each database."""

    cdef Router router
    cdef Buffer selected  # This has each share's database, plus one.
    cdef Encoding latest
    cdef readonly list extras
    cdef readonly set encodings
    cdef readonly dict counts
    cdef readonly bint has_idle_times, has_frequencies

    def __init__(self, Router router not None):
        cdef size_t share
        self.router, self.wants_body, self.selected = router, True, Buffer()
        self.extras, self.encodings, self.counts = [], set(), {}
        cdef uint64_t* selected = <uint64_t*>room(self.selected, 8 * len(router.sinks))
        for share in range(<size_t>len(router.sinks)):
            selected[share] = 0

    def extra(self, record):
        self.extras.append(record)

    cdef int end_key(self, Head head) except -1 with gil:
        cdef size_t share = self.router.share_of(self.router.groups.name_of(head.key.data, head.key.size))
        cdef Sink out = <Sink?>self.router.sinks[share]
        cdef uint64_t* selected = <uint64_t*>self.selected.data + share
        if selected[0] != head.db + 1:
            selected[0] = head.db + 1
            put_byte(out, SELECT_DB)
            put_length(out, head.db)
        if encoding_of(head) is not self.latest:
            self.latest = encoding_of(head)
            self.encodings.add(encoding_of(head))
        self.has_idle_times |= head.idle_seconds >= 0
        self.has_frequencies |= head.frequency >= 0
        cdef list counts = self.counts.get(head.db) or self.counts.setdefault(head.db, [0, 0])
        counts[0] += 1
        counts[1] += head.deadline != NO_DEADLINE
        return put_record(out, head)


@cython.final
cdef class Copier(Checker):
    """Checks each key, and writes it. A value of the `copied` encodings keeps its bytes.

    If there are `marks`, each key's fingerprint goes to one of them, and repeated keys are not looked for.
    """

    cdef object writer, databases
    cdef list copied, marks
    cdef int unfit_traits
    cdef int64_t db
    cdef Sink out
    cdef uint64_t copies

    def __init__(self, writer, databases, copied, int unfit_traits, list marks not None, now_ms):
        Checker.__init__(self, now_ms=now_ms, checks_keys=not marks)
        self.writer, self.databases, self.unfit_traits, self.marks = writer, databases, unfit_traits, marks
        self.wants_body, self.db, self.copied = True, -1, [None] * 256
        for encoding in copied:
            self.copied[encoding.code] = encoding

    def extra(self, record):
        """The share of all that belongs to no key has these."""

    def finish(self):
        Checker.finish(self)
        self.writer.count(self.copies)

    cdef int end_key(self, Head head) except -1 with gil:
        cdef Mark mark
        Checker.end_key(self, head)
        if self.marks:
            mark.key, mark.offset = fingerprint(head.key.data, head.key.size, head.db), head.offset
            (<Sink?>self.marks[mark.key.low % len(self.marks)]).stream(<uint8_t*>&mark, sizeof(mark))
        if <int64_t>head.db != self.db:
            self.db, self.out = head.db, self.writer.sink_for(self.databases[head.db])
        if self.copied[head.encoding.code] is encoding_of(head) and not (
            head.traits & self.unfit_traits or head.metadata or head.no_evict
        ):
            self.copies += 1
            return put_record(self.out, head)
        record = record_of(head, True)
        record.db = self.databases[head.db]
        self.writer.add_all([record])
        return 0


def first_repeat(bytes marks not None):
    """Returns the offset of the first key whose fingerprint is also an earlier key's."""
    cdef FingerprintSet seen = FingerprintSet()
    cdef size_t count = len(marks) // sizeof(Mark), number
    cdef Mark mark
    seen.expect(count)
    for number in range(count):
        memcpy(&mark, <char*>marks + number * sizeof(Mark), sizeof(Mark))
        if not seen.insert(mark.key):
            return mark.offset
    return None
