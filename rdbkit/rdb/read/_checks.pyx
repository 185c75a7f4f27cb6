"""Makes the checks that need memory: repeated keys and members, score order, and owners of pending IDs."""

cimport cython
from libc.math cimport isnan
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from rdbkit.kernels._buffer cimport put, room
from rdbkit.kernels._fingerprints cimport fingerprint, mix
from rdbkit.kernels._span cimport item_bytes, spell
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.grammar._visitor cimport FLAW, INTSET, KIND_LIST, NO_CONTAINER, NO_DEADLINE, StreamState

from rdbkit.errors import Damaged
from rdbkit.rdb.functions import check_function, function_names
from rdbkit.rdb.modules.faults import BadContents
from rdbkit.rdb.modules.registry import decode_module
from rdbkit.text import quoted
from rdbkit.values import Function


@cython.final
cdef class Uniqueness:
    """Raises `complain(name, db, offset)` for a repeated name, by the next `settle` at the latest.

    In a large set each lookup misses the CPU cache, so names wait in a queue while their slots are fetched.
    """

    def __init__(self, complain):
        """Without `complain`, the names are only listed, for another instance to absorb."""
        self.seen = FingerprintSet()
        self.complain = complain
        if complain is None:
            self.deferred, self.deferred_names = Buffer(), Buffer()

    cdef int repeat(self, const uint8_t* name, size_t size, uint64_t db, uint64_t offset) except -1 nogil:
        if not self.allows_repeats:
            raise self.complain(name[:size], db, offset)
        self.has_repeat = True
        return 0

    cdef inline int add(self, const uint8_t* name, size_t size, uint64_t db, uint64_t offset) except -1 nogil:
        if self.deferred is not None:
            return self.defer(name, size, db, offset)
        return self.add_marked(fingerprint(name, size, db), name, size, db, offset)

    cdef inline int defer(
        self, const uint8_t* name, size_t size, uint64_t db, uint64_t offset
    ) except -1 nogil:
        put(self.deferred_names, name, size)
        cdef Deferred* row = <Deferred*>room(self.deferred, sizeof(Deferred))
        row.mark, row.name_end, row.offset = fingerprint(name, size, db), self.deferred_names.size, offset
        self.deferred.size += sizeof(Deferred)
        self.deferred_db = db
        return 0

    cdef int absorb(self, Uniqueness other) except -1 nogil:
        """The last names go through the queue, so that a repeat is raised just where `add` would raise it."""
        cdef const Deferred* rows = <Deferred*>other.deferred.data
        cdef size_t count = other.deferred.size // sizeof(Deferred), index = 0, start
        cdef size_t unqueued = count - min(count, <size_t>QUEUE_SIZE)
        if unqueued:
            self.settle()
            index = self.seen.insert_rows(other.deferred.data, sizeof(Deferred), unqueued)
        for index in range(index, count):
            start = rows[index - 1].name_end if index else 0
            self.add_marked(
                rows[index].mark,
                other.deferred_names.data + start,
                rows[index].name_end - start,
                other.deferred_db,
                rows[index].offset,
            )
        other.deferred.size = other.deferred_names.size = 0
        return 0

    cdef inline int add_marked(
        self, Fingerprint mark, const uint8_t* name, size_t size, uint64_t db, uint64_t offset
    ) except -1 nogil:
        if not self.seen.sharded:
            return 0 if self.seen.insert(mark) else self.repeat(name, size, db, offset)
        if self.added - self.settled == QUEUE_SIZE:
            self.settle_one()
        self.seen.warm(mark)
        cdef Candidate* waiting = &self.queue[self.added % QUEUE_SIZE]
        waiting.mark, waiting.db, waiting.offset = mark, db, offset
        waiting.size = min(size, <size_t>SHOWN_BYTES)
        memcpy(waiting.name, name, waiting.size)
        self.added += 1
        return 0

    cdef int settle_one(self) except -1 nogil:
        cdef Candidate* waiting = &self.queue[self.settled % QUEUE_SIZE]
        self.settled += 1
        if not self.seen.insert(waiting.mark):
            self.repeat(waiting.name, waiting.size, waiting.db, waiting.offset)
        return 0

    cdef int settle(self) except -1 nogil:
        while self.settled < self.added:
            self.settle_one()
        return 0

    cdef int reset(self) except -1 nogil:
        self.settle()
        self.forget()
        return 0

    cdef void forget(self) noexcept nogil:
        self.settled = self.added
        self.seen.clear()


def repeated_key(key, db, offset):
    return Damaged(
        f"the key occurs twice in database {db}, which makes a server abort", key=key, offset=offset
    )


def _repeated_member(name, _db, _offset):
    return Damaged(f"the member or field {quoted(name)} occurs twice")


cdef int add_name(set names, bytes name, str what) except -1:
    if name in names:
        raise Damaged(f"the {what} {quoted(name)} occurs twice")
    names.add(name)
    return 0


cdef class Checker(Visitor):
    """Raises Damaged for anything that a server would refuse, or would load and then handle wrongly.

    With `allows_flaws`, faults that a server loads are accepted, and `flawed` lists those keys and offsets.
    `expired_count` is the number of keys that a server would drop if it loaded them at `now_ms`.
    `checks_keys` may be turned off where no key can come twice, since that check needs memory for each key.
    """

    def __init__(self, *, bint allows_flaws=False, int64_t now_ms=0, bint checks_keys=True):
        self.checks_keys = checks_keys
        self.wants_content = self.skips_strings = True
        self.strict, self.flawed, self.now_ms = not allows_flaws, [], now_ms
        self.keys, self.members = Uniqueness(repeated_key), Uniqueness(_repeated_member)
        self.previous_member, self.modules = Buffer(), ModuleReader()
        self.libraries, self.functions, self.group_names, self.inner_names = set(), set(), set(), set()

    def extra(self, record):
        if isinstance(record, Function):
            check_function(record)
            add_name(self.libraries, record.library, "function library")
            for name in sorted(function_names(record)):
                add_name(self.functions, name, "function")
        elif self.strict:
            decode_module(record)

    def finish(self):
        self.keys.settle()

    def helper(self):
        return self.as_helper(Checker()) if type(self) is Checker else None

    cdef Checker as_helper(self, Checker helper):
        helper.strict, helper.now_ms, helper.checks_keys = self.strict, self.now_ms, self.checks_keys
        helper.keys, helper.part_members = Uniqueness(None), Uniqueness(None)
        helper.modules.is_helping = True
        return helper

    def absorb(self, Checker helper not None):
        self.key_count += helper.key_count
        self.expired_count += helper.expired_count
        self.flawed += helper.flawed
        helper.key_count, helper.expired_count, helper.flawed = 0, 0, []
        with nogil:
            self.keys.absorb(helper.keys)

    cdef int resume_key(self, Head head) except -1:
        self.begin_key(head)
        self.members, self.part_members = self.part_members, self.members

    cdef bint absorb_elements(self, Visitor helper, Head part) except -1:
        cdef Checker other = <Checker?>helper
        other.members, other.part_members = other.part_members, other.members
        with nogil:
            self.members.absorb(other.part_members)
        return True

    cdef int expect_keys(self, uint64_t count) except -1 nogil:
        self.keys.seen.expect(count)

    cdef int begin_key(self, Head head) except -1 nogil:
        # An intset's order, which the walk checks, already rules out repeats.
        self.has_members = head.encoding.kind != KIND_LIST and head.encoding.container != INTSET
        self.is_ordered = head.encoding.container != NO_CONTAINER
        self.has_previous, self.path_number = False, 0
        self.members.allows_repeats = self.is_ordered and not self.strict

    cdef int end_key(self, Head head) except -1 nogil:
        if self.members.seen.small_count:
            self.members.reset()
        self.key_count += 1
        if self.now_ms:
            self.expired_count += has_expired(head, self.now_ms)
        if head.traits & FLAW or self.is_flawed or self.members.has_repeat:
            with gil:
                self.flawed.append((item_bytes(&head.key), head.offset))
            self.is_flawed = self.members.has_repeat = False
        return self.keys.add(head.key.data, head.key.size, head.db, head.offset) if self.checks_keys else 0

    cdef int flaw(self, str cause) except -1:
        if self.strict:
            raise Damaged(cause)
        self.is_flawed = True
        return 0

    cdef int expect_elements(self, uint64_t count) except -1 nogil:
        self.members.seen.expected_per_shard = 0
        self.members.seen.expect(count)

    cdef int member(self, Item* item) except -1 nogil:
        spell(item)
        return self.members.add(item.data, item.size, self.path_number, 0)

    cdef int element(self, Item* item) except -1 nogil:
        return self.member(item) if self.has_members else 0

    cdef int field(self, Item* name, Item* value, int64_t deadline) except -1 nogil:
        return self.member(name)

    cdef int path(self, Item* name) except -1 nogil:
        self.path_number += 1
        spell(name)
        return self.members.add(name.data, name.size, 0, 0)

    cdef int slot(self, uint64_t index, Item* value) except -1 with gil:
        cdef Item name
        cdef bytes text
        name.data, name.number = NULL, <int64_t>index
        if name.number < 0:
            text = b"%d" % index
            name.data, name.size = text, len(text)
        return self.member(&name)

    cdef int module(self, Head head, object cursor) except -1 nogil:
        if self.modules.is_helping:
            return self.modules.read(head.module_id, <Cursor>cursor, None)
        return check_module(self, head, cursor)

    cdef int scored(self, Item* member, double score) except -1 nogil:
        self.member(member)
        if not self.is_ordered:
            return 0
        if isnan(score):
            with gil:
                self.flaw(f"the score of {quoted(item_bytes(member))} is not a number (NaN)")
        if self.has_previous and (
            score < self.previous_score
            or (score == self.previous_score and sorts_before(member, self.previous_member))
        ):
            with gil:
                self.flaw(f"the sorted set's member {quoted(item_bytes(member))} is out of order")
        self.has_previous, self.previous_score, self.previous_member.size = True, score, 0
        return put(self.previous_member, member.data, member.size)

    cdef int stream_state(self, StreamState* state) except -1 nogil:
        return self.forget_names()

    cdef int forget_names(self) except -1 nogil:
        if self.has_names:
            with gil:
                self.group_names.clear()
        self.has_names = False
        return 0

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 with gil:
        add_name(self.group_names, name, "consumer group")
        self.group_name, self.has_names = name, True
        self.inner_names.clear()
        self.members.reset()
        self.pending_count = self.claimed_count = self.unclaimed_sum = 0

    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 nogil:
        if not self.members.seen.insert(fingerprint(<uint8_t*>&id, sizeof(id), 0)):
            raise Damaged(f"the id {id.ms}-{id.seq} is pending twice in group {quoted(self.group_name)}")
        self.pending_count += 1
        self.unclaimed_sum += mix(id.ms, id.seq)

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 with gil:
        return add_name(self.inner_names, name, "consumer")

    cdef int claim(self, Id id) except -1 nogil:
        self.claimed_count += 1
        self.unclaimed_sum -= mix(id.ms, id.seq)

    cdef int owned(self, Id id) except -1 nogil:
        return self.claim(id)

    cdef int nacked(self, Id id) except -1 nogil:
        return self.claim(id)

    cdef int end_group(self) except -1 with gil:
        if not self.unclaimed_sum and self.pending_count == self.claimed_count:
            return 0
        cause = (
            f"the {self.pending_count:,} ids pending in group {quoted(self.group_name)} "
            f"are not the {self.claimed_count:,} that its consumers hold"
        )
        if self.pending_count <= self.claimed_count:  # Servers overlook only an ID that has no owner.
            raise Damaged(cause)
        return self.flaw(cause)

    cdef int idempotency(self, uint64_t duration_seconds, uint64_t max_size) except -1 nogil:
        return self.forget_names()

    cdef int producer(self, bytes name) except -1 with gil:
        self.inner_names.clear()
        self.has_names = True
        return add_name(self.group_names, name, "producer")

    cdef int produced(self, bytes idempotent_id, Id id) except -1 with gil:
        return add_name(self.inner_names, idempotent_id, "idempotent id")


cdef int check_module(Checker checker, Head head, object cursor) except -1 with gil:
    try:
        checker.modules.read(head.module_id, cursor, None)
    except BadContents as error:
        checker.flaw(error.cause)


cdef inline bint has_expired(Head head, int64_t now_ms) noexcept nogil:
    if head.deadline != NO_DEADLINE and head.deadline < now_ms:
        return True
    return 0 < head.expiring_fields == head.elements and head.last_field_deadline < now_ms


cdef inline bint sorts_before(Item* item, Buffer other) noexcept nogil:
    cdef int order = memcmp(item.data, other.data, min(item.size, other.size))
    return order < 0 or (order == 0 and item.size < other.size)
