"""Finds the keys that may differ: it indexes one file, then looks up each key of the other.

The index has 40 bytes a key and a table of 6 more; a changed key adds 16.
"""

cimport cython
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from rdbkit.kernels._buffer cimport Buffer, put, room
from rdbkit.kernels._fingerprints cimport Fingerprint, FingerprintSet, fingerprint, prefetch, same
from rdbkit.rdb.grammar._visitor cimport NO_DEADLINE, Head
from rdbtool.diff._digest cimport Digester

from rdbkit.errors import Unsupported

cdef uint32_t MATCHED = 1U << 31  # No database number has this bit.
cdef uint32_t NO_ROW = UINT32_MAX
cdef uint64_t MAX_KEYS = 1ULL << 31

cdef enum:
    WAITING = 16


cdef packed struct Row:
    Fingerprint mark
    uint32_t db
    uint64_t digest
    int64_t deadline
    uint64_t offset


cdef struct Suspect:
    uint64_t offset  # This is the offset in the second file.
    uint32_t db
    uint32_t row  # This is NO_ROW for a key that the first file lacks.


@cython.final
cdef class Index(Digester):
    """Visits the first file, and after `build` the second. A `tolerance_ms` of None ignores TTLs."""

    cdef Buffer rows
    cdef Buffer table
    cdef Buffer suspects
    cdef FingerprintSet added
    cdef size_t slots  # This is 0 until `build`.
    cdef uint64_t tolerance_ms
    cdef Row queue[WAITING]  # Keys of the second file wait here while their rows are prefetched.
    cdef uint64_t queued
    cdef readonly object repeat  # This is the offset and database of a duplicate key.
    cdef public list extras
    cdef readonly uint64_t matched

    def __init__(self, *, tolerance_ms, bint with_bookkeeping):
        Digester.__init__(self, with_ttls=tolerance_ms is not None, with_bookkeeping=with_bookkeeping)
        self.tolerance_ms = tolerance_ms or 0
        self.rows, self.table, self.suspects = Buffer(), Buffer(), Buffer()
        self.added, self.extras = FingerprintSet(), []

    def extra(self, record):
        self.extras.append(record)

    def helper(self):
        cdef Index helper = Index(
            tolerance_ms=0 if self.with_ttls else None, with_bookkeeping=self.with_bookkeeping
        )
        helper.wants_module_body, helper.wants_span, helper.modules.is_helping = False, True, True
        return helper

    def absorb(self, Index helper not None):
        cdef size_t number
        with nogil:
            for number in range(helper.rows.size // sizeof(Row)):
                self.add_row((<Row*>helper.rows.data)[number])
        helper.rows.size = 0

    @property
    def first_keys(self):
        return self.rows.size // sizeof(Row)

    @property
    def suspect_count(self):
        return self.suspects.size // sizeof(Suspect) + self.first_keys - self.matched

    def build(self):
        cdef Row* rows = <Row*>self.rows.data
        cdef size_t count = self.first_keys, number
        cdef uint32_t* slot
        self.slots = count * 3 // 2 + 1
        memset(room(self.table, 4 * self.slots), 0xFF, 4 * self.slots)
        for number in range(count):
            prefetch(self.home(rows[min(number + 16, count - 1)].mark))
            slot = self.find(rows[number].mark)
            if slot[0] != NO_ROW:
                self.repeat = rows[number].offset, rows[number].db
            slot[0] = number

    def finish(self):
        cdef uint64_t number
        for number in range(self.queued - min(self.queued, <uint64_t>WAITING), self.queued):
            self.look_up(&self.queue[number % WAITING])

    def suspect_places(self):
        """Yields each suspect key's database, and its offset in each file or None."""
        cdef size_t number
        cdef Suspect suspect
        cdef Row row
        for number in range(self.suspects.size // sizeof(Suspect)):
            suspect = (<Suspect*>self.suspects.data)[number]
            first = None if suspect.row == NO_ROW else (<Row*>self.rows.data)[suspect.row].offset
            yield suspect.db, first, suspect.offset
        for number in range(self.rows.size // sizeof(Row)):
            row = (<Row*>self.rows.data)[number]
            if not row.db & MATCHED:
                yield row.db, row.offset, None

    cdef inline uint32_t* home(self, Fingerprint mark) noexcept nogil:
        return <uint32_t*>self.table.data + ((mark.high >> 32) * self.slots >> 32)

    cdef inline uint32_t* find(self, Fingerprint mark) noexcept nogil:
        cdef uint32_t* table = <uint32_t*>self.table.data
        cdef uint32_t* slot = self.home(mark)
        while slot[0] != NO_ROW and not same((<Row*>self.rows.data)[slot[0]].mark, mark):
            slot = slot + 1 if slot + 1 < table + self.slots else table
        return slot

    cdef int end_key(self, Head head) except -1 nogil:
        cdef Row row
        row.mark, row.db = fingerprint(head.key.data, head.key.size, head.db), head.db
        row.digest, row.deadline, row.offset = self.digest(head), head.deadline, head.offset
        return self.add_row(row)

    cdef inline int add_row(self, Row row) except -1 nogil:
        if self.slots:
            return self.enqueue(row)
        if self.rows.size == MAX_KEYS * sizeof(Row):
            raise Unsupported(f"a diff takes at most {MAX_KEYS:,} keys")
        return put(self.rows, &row, sizeof(Row))

    cdef int enqueue(self, Row row) except -1 nogil:
        cdef uint32_t likely
        if self.queued >= WAITING:
            self.look_up(&self.queue[self.queued % WAITING])
            likely = self.home(self.queue[(self.queued + WAITING // 2) % WAITING].mark)[0]
            if likely != NO_ROW:
                prefetch(<Row*>self.rows.data + likely)
                prefetch(&(<Row*>self.rows.data)[likely].offset)
        prefetch(self.home(row.mark))
        self.queue[self.queued % WAITING] = row
        self.queued += 1

    cdef int look_up(self, const Row* second) except -1 nogil:
        cdef Suspect suspect = Suspect(second.offset, second.db, self.find(second.mark)[0])
        cdef Row* first = NULL if suspect.row == NO_ROW else <Row*>self.rows.data + suspect.row
        if first.db & MATCHED != 0 if first != NULL else not self.added.insert(second.mark):
            with gil:
                self.repeat = second.offset, second.db
        elif first != NULL:
            first.db |= MATCHED
            self.matched += 1
            if first.digest == second.digest and self.is_near(first.deadline, second.deadline):
                return 0
        return put(self.suspects, &suspect, sizeof(Suspect))

    cdef inline bint is_near(self, int64_t a, int64_t b) noexcept nogil:
        if a == b or not self.with_ttls:
            return True
        return a != NO_DEADLINE != b and <uint64_t>max(a, b) - <uint64_t>min(a, b) <= self.tolerance_ms
