"""Cuts the bytes ahead of a walk into runs, and walks a run without the GIL.

A run holds whole keys of one database, or some of the elements of one long value. Any other record, and
any fault, is left to the leading walk. So only that walk raises errors and changes how keys are read.
"""

cimport cython
from libc.stdint cimport uint64_t

from rdbkit.kernels._span cimport left_in
from rdbkit.rdb.grammar._cursor cimport Cursor, offset_of
from rdbkit.rdb.grammar._visitor cimport (
    KIND_ARRAY, KIND_MODULE, KIND_STREAM, Head, Id, Layout, Visitor, is_opaque
)
from rdbkit.rdb.grammar._walk cimport Walker
from rdbkit.rdb.modules._reader cimport is_json

from rdbkit.errors import Error, Truncated
from rdbkit.rdb.modules.faults import Unfamiliar

cdef enum:
    MARGIN = 8  # The walk looks at a few bytes after a record, so a run ends this long before its block does.
    MOST_EXPANDED_BYTES = 1 << 20  # A run holds up to this much compressed text, and one more record of it.
    STREAM_WEIGHT = 7  # A stream's bytes count more, since the output repeats its field names for each entry.
    FREE_CALLS = 16
    BYTES_A_CALL = 4096  # With more calls to Python than this allows, the threads would queue for the GIL.
    OPAQUE_BYTES_A_CALL = 1024


@cython.final
cdef class Run:
    cdef bytearray block
    cdef uint64_t block_offset
    cdef readonly uint64_t offset, end
    cdef uint64_t steps
    cdef bint is_part  # Each step is then an element or a node, and otherwise a key.
    cdef bint follows_compression, has_compression


@cython.final
cdef class Skimmer(Visitor):
    """Counts the things for which a helper needs the GIL."""

    cdef uint64_t calls

    def __init__(self):
        self.skims = True

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 nogil:
        self.calls += 1

    cdef int producer(self, bytes name) except -1 nogil:
        self.calls += 1


cdef inline uint64_t calls_for(Head head, uint64_t size) noexcept nogil:
    """A module's value is decoded with the GIL, and can grow fiftyfold as text, so its size counts too."""
    if head.encoding.kind == KIND_ARRAY:
        return head.elements
    if head.encoding.kind == KIND_MODULE and is_json(head.module_id):
        return 0
    return 1 + size // OPAQUE_BYTES_A_CALL if is_opaque(head) else 0


cdef Walker walker_like(Walker leader, Visitor visitor, Cursor cursor):
    return Walker(cursor, leader.dialect, leader.facts.blank(), visitor, leader.selection)


@cython.final
cdef class Cutter:
    cdef Walker leader, walker
    cdef Skimmer skimmer
    cdef Cursor cursor
    cdef bint is_in_value
    cdef uint64_t steps_left
    cdef readonly bint has_stopped

    def __init__(self, Walker leader not None):
        self.leader, self.skimmer, self.cursor = leader, Skimmer(), Cursor.over_bytes(b"")
        self.walker = walker_like(leader, self.skimmer, self.cursor)

    def call_in_long_values(self, callback, uint64_t long_bytes):
        """Has the leader call back between two steps of a value, once it has walked `long_bytes` of it."""
        self.leader.values.on_long_value, self.leader.values.long_bytes = callback, long_bytes

    def can_cut_value(self):
        cdef Head head = self.leader.head
        if head.encoding.layout == Layout.ARRAY or head.encoding.layout == Layout.PATHS:
            return False
        return self.leader.is_selected and self.leader.visitor.shares_value(head)

    def begin(self, bint is_in_value):
        """Begins where the leader stands."""
        self.is_in_value, self.has_stopped = is_in_value, False
        self.steps_left = self.leader.values.steps_left if is_in_value else <uint64_t>-1
        self.cursor.aim(bytearray(), offset_of(self.leader.cursor))
        self.cursor.saw_compression = self.leader.cursor.saw_compression

    def uncut(self):
        return self.cursor.unread()

    def load(self, bytearray block not None):
        """The block begins with the bytes that are not cut yet."""
        self.cursor.aim(block, offset_of(self.cursor))

    def cut(self):
        """Returns the next run of the block, or None."""
        cdef Run run = Run.__new__(Run)
        run.block, run.block_offset = self.cursor.backing, self.cursor.start_offset
        run.is_part = self.is_in_value
        run.offset = run.end = offset_of(self.cursor)
        run.follows_compression = run.has_compression = self.cursor.saw_compression
        if self.is_in_value:
            self.walker.values.resume(self.leader.values, self.skimmer, self.steps_left)
        try:
            with nogil:
                self.has_stopped = not self.extend(run)
        except Truncated:
            pass
        except Error:
            self.has_stopped = True
        self.cursor.seek(run.end)
        self.cursor.saw_compression = run.has_compression
        self.steps_left -= run.steps
        return run if run.steps else None

    cdef bint extend(self, Run run) except -1 nogil:
        """Returns False if no run can follow."""
        cdef uint64_t expanded_before = 0, size
        self.cursor.expanded_bytes = self.skimmer.calls = 0
        while run.steps < self.steps_left:
            if self.is_in_value:
                self.walker.values.step(self.skimmer)
            else:
                run.steps += self.walker.skim_short_keys(MARGIN)
                run.end = offset_of(self.cursor)
                if not self.walker.skim_key():
                    return False
            if left_in(&self.cursor.window) < MARGIN:
                return True
            size = offset_of(self.cursor) - run.end + self.cursor.expanded_bytes - expanded_before
            self.skimmer.calls += calls_for(self.walker.head, size)
            if self.walker.head.encoding.kind == KIND_STREAM:
                self.cursor.expanded_bytes += STREAM_WEIGHT * size
            if self.cursor.expanded_bytes - expanded_before > MOST_EXPANDED_BYTES:
                return False
            if self.skimmer.calls > FREE_CALLS + (offset_of(self.cursor) - run.offset) // BYTES_A_CALL:
                return False
            run.end, run.steps = offset_of(self.cursor), run.steps + 1
            run.has_compression, expanded_before = self.cursor.saw_compression, self.cursor.expanded_bytes
            if expanded_before >= MOST_EXPANDED_BYTES:
                return True
        return False


@cython.final
cdef class Helper:
    """Only `walk` may be called from another thread than the leader's."""

    cdef Walker leader, walker, revisitor
    cdef Cursor cursor
    cdef Run run
    cdef bint has_walked

    def __init__(self, Walker leader not None, Visitor visitor not None):
        self.leader, self.cursor = leader, Cursor.over_bytes(b"")
        self.walker = walker_like(leader, visitor, self.cursor)

    def take(self, Run run not None):
        self.run, self.has_walked = run, False
        self.cursor.aim(run.block, run.block_offset)
        self.walker.jump(run.offset, self.leader.head.db)
        self.cursor.saw_compression = run.follows_compression
        if run.is_part:
            self.walker.values.resume(self.leader.values, self.walker.visitor, run.steps)
            self.walker.visitor.resume_key(self.walker.head)

    def walk(self):
        try:
            with nogil:
                if self.run.is_part:
                    while self.walker.values.steps_left:
                        self.walker.values.step(self.walker.visitor)
                else:
                    self.walker.walk_up_to(self.run.end)
        except (Error, Unfamiliar):  # The leader will meet it too.
            return
        self.has_walked = offset_of(self.cursor) == self.run.end

    def hand_over(self):
        """Takes the leader past the run. Returns False if it had to walk most of it itself.

        This helper is then spoilt.
        """
        cdef uint64_t revisited = 0
        cdef Run run = self.run
        cdef Walker leader = self.leader
        if offset_of(leader.cursor) != run.offset:
            raise AssertionError("a run does not begin where the one before it ended")
        if not self.has_walked or (run.is_part and not self.absorb_part()):
            if run.is_part:
                for _ in range(run.steps):
                    leader.values.step(leader.visitor)
            else:
                leader.advance(run.end - run.offset)
            return False
        if not run.is_part:
            revisited = self.absorb_keys()
        leader.cursor.skip(run.end - run.offset)
        leader.cursor.saw_compression = run.has_compression
        return 2 * revisited <= run.end - run.offset

    cdef bint absorb_part(self) except -1:
        if not self.leader.values.is_continued_by(self.walker.values):
            return False
        if not self.leader.visitor.absorb_elements(self.walker.visitor, self.walker.head):
            return False
        self.leader.values.add_part(self.walker.values, self.run.steps)
        return True

    cdef uint64_t absorb_keys(self) except? 0:
        """Returns the size of the keys that the leader's visitor asked to see."""
        cdef uint64_t revisited = 0
        self.walker.note_module_use()
        self.leader.facts.take_over(self.walker.facts)
        for offset in self.leader.visitor.absorb(self.walker.visitor) or ():
            if self.revisitor is None:
                self.revisitor = walker_like(self.leader, self.leader.visitor, self.cursor)
            self.revisitor.jump(offset, self.leader.head.db)
            self.revisitor.advance(1)
            revisited += self.revisitor.head.size
        return revisited
