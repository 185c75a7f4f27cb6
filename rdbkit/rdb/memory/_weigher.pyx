"""Estimates a key's memory in a 64-bit server with jemalloc and default settings.

The figures are fitted to MEMORY USAGE and `used_memory` of real servers. The two disagree: MEMORY USAGE
leaves out some rounding and the entry for each TTL, and counts some entries that do not exist.
"""

from libc.math cimport exp
from libc.stdint cimport int64_t

from rdbkit.kernels._allocation cimport allocation, power_of_two
from rdbkit.kernels._span cimport Item
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.grammar._visitor cimport (
    KIND_ARRAY,
    KIND_HASH,
    KIND_LIST,
    KIND_MODULE,
    KIND_SET,
    KIND_STREAM,
    KIND_STRING,
    KIND_ZSET,
    LISTPACK,
    NO_CONTAINER,
    NO_DEADLINE,
    Id,
)

cdef enum:
    OBJECT = 16
    ENTRY = 24  # This is an entry of a chained hash table.
    BARE_ENTRY = 16  # This entry has no value, and is needed only if its bucket is taken.
    BUCKET = 64  # Valkey's bucket holds seven entries.
    LIST_NODE = 40
    SKIPLIST = 700
    RADIX_NODE = 31
    STREAM_NODE_ROOM = 4096  # XADD reserves this much, but loading does not.
    LONGEST_COMPACT = 64
    SMALL_LIST_BYTES = 8192


cdef inline uint64_t text_size(uint64_t size) noexcept nogil:
    """Includes the string's header and its terminating zero."""
    return size + (2 if 0 < size < 32 else 4 if size < 256 else 6 if size < 65536 else 10)


cdef inline uint64_t text_allocation(uint64_t size) noexcept nogil:
    return allocation(text_size(size))


cdef inline Cost both(double size) noexcept nogil:
    return Cost(size, size)


cdef inline Cost plus(Cost a, Cost b) noexcept nogil:
    return Cost(a.reported + b.reported, a.allocated + b.allocated)


cdef inline double skiplist_node(uint64_t size) noexcept nogil:
    """One node in four has a second level, and one in four of those has a third."""
    return 0.75 * allocation(size) + 0.1875 * allocation(size + 16) + 0.0625 * allocation(size + 37)


cdef double chained_entries(uint64_t count) noexcept nogil:
    cdef double buckets = power_of_two(max(count, <uint64_t>4))
    return BARE_ENTRY * (count - buckets * (1 - exp(-(count / buckets))))


cdef double buckets_of(Design design, uint64_t count, bint is_loaded) noexcept nogil:
    """In Valkey, a bucket that overflows gets a second bucket. A Poisson distribution says how often."""
    if design <= REDIS_8:
        return 8 * power_of_two(max(count, <uint64_t>4))
    cdef bint is_presized = is_loaded and count > 7
    cdef double buckets = power_of_two((5 * count + 31) // 32 if is_presized else (count + 6) // 7)
    cdef double share = exp(-(count / buckets)), fitting = 0
    cdef int held
    for held in range(1, 9):
        fitting += share
        share *= count / buckets / held
    return BUCKET * buckets * (2 - fitting if count > 7 else 1)


cdef inline Cost block_of(int design, uint64_t size) noexcept nogil:
    """Redis 8 reports the size that it requested, without rounding."""
    return Cost(size if design == REDIS_8 else allocation(size), allocation(size))


cdef class Weigher(Visitor):
    """`is_loaded` means a server that has loaded the file, and not the server that wrote it."""

    def __init__(self, Design design, bint is_loaded):
        self.design, self.is_loaded, self.wants_sizes = design, is_loaded, True
        self.modules = ModuleReader()

    def index_bytes(self, uint64_t keys, uint64_t expiring):
        """Returns the size of a database's two hash tables, beyond what is charged to its keys."""
        cdef double total = 0
        for count in (keys, expiring):
            if count:
                total += buckets_of(self.design, count, self.is_loaded)
                total += chained_entries(count) if self.design == REDIS_8 else 0
        return round(total)

    cdef bint absorb_elements(self, Visitor helper, Head part) except -1:
        cdef Weigher other = <Weigher?>helper
        self.parts, self.longest = plus(self.parts, other.parts), max(self.longest, other.longest)
        self.part_count += other.part_count
        self.content_bytes += other.content_bytes
        self.last_size, self.is_number = other.last_size, other.is_number
        other.parts, other.part_count, other.content_bytes, other.longest = both(0), 0, 0, 0
        return True

    cdef int sized(self, Head head, const Item* item, size_t size, size_t value_size) except -1 nogil:
        self.part_count += 1
        self.last_size, self.is_number = size, item.data == NULL
        if head.encoding.kind != KIND_STRING:
            self.content_bytes += size + value_size
            self.longest = max(self.longest, size, value_size)
            self.parts = plus(self.parts, element_cost(self.design, head.encoding.kind, size, value_size))

    cdef int node(self, size_t size) except -1 nogil:
        self.part_count, self.last_size = self.part_count + 1, size
        self.content_bytes += size
        self.parts = plus(self.parts, block_of(self.design, size))

    cdef int module(self, Head head, object cursor) except -1 nogil:
        self.is_decoded = self.modules.read(head.module_id, <Cursor>cursor, None)
        if self.is_decoded:
            head.elements = self.modules.elements

    cdef int group(self, bytes name, Id last_id, object entries_read) except -1 nogil:
        self.parts = plus(self.parts, by_design(self.design, 284, 190, 80))

    cdef int consumer(self, bytes name, int64_t seen_at_ms, object active_at_ms) except -1 nogil:
        self.parts = plus(self.parts, by_design(self.design, 260, 100, 60))

    cdef int pending(self, Id id, int64_t delivered_at_ms, uint64_t delivery_count) except -1 nogil:
        self.parts = plus(self.parts, by_design(self.design, 1040, 215, 125))

    cdef int drop_key(self, Head head) except -1 nogil:
        self.weigh(head)

    cdef Cost weigh(self, Head head) noexcept nogil:
        """Call it once for each key, at the key's end."""
        cdef bint expires = head.deadline != NO_DEADLINE, is_string = head.encoding.kind == KIND_STRING
        cdef uint64_t size = self.last_size, header = OBJECT + 1 + text_size(head.key.size)
        cdef uint64_t deadline = 8 * (expires or head.key.size >= 128), joined = header + size + 4
        cdef Cost cost = both(0)
        if not is_string:
            cost = self.weigh_collection(head)
            self.parts, self.content_bytes, self.longest = both(0), 0, 0
        self.part_count = 0
        is_string &= not self.is_number
        if self.design <= REDIS_7:
            if is_string:
                cost = both(allocation(size + 20) - OBJECT if size <= 44 else text_allocation(size))
            cost = plus(cost, both(ENTRY + OBJECT + text_allocation(head.key.size)))
            return Cost(cost.reported, cost.allocated + ENTRY * expires)
        # The later designs keep the key, and a short string, inside the object.
        if is_string and self.design == VALKEY_9_1 and joined + deadline - 8 <= 128:
            return both(allocation(joined + deadline - 8))
        if is_string and self.design != VALKEY_9_1 and joined + deadline * (self.design != REDIS_8) <= 64:
            return both(allocation(joined + deadline))
        return plus(cost, both(allocation(header + deadline) + (text_allocation(size) if is_string else 0)))

    cdef Cost weigh_collection(self, Head head) noexcept nogil:
        cdef int kind = head.encoding.kind
        cdef uint64_t count = head.elements
        cdef uint64_t compact = 7 + self.content_bytes + 2 * count * (1 + (kind != KIND_SET))
        cdef Cost listpack = block_of(self.design, compact)
        if kind == KIND_STREAM:
            return self.weigh_stream()
        if kind == KIND_MODULE and self.is_decoded:
            return both(OBJECT + self.modules.memory)
        if kind >= KIND_MODULE:  # No server was measured for these types, so the size in the file stands in.
            return both(head.size)
        if kind == KIND_ARRAY:
            return plus(self.parts, both(160))
        if kind == KIND_LIST and head.encoding.container == NO_CONTAINER and self.is_loaded:
            return listpack
        if kind == KIND_LIST:
            if self.part_count == 1 and self.last_size <= SMALL_LIST_BYTES and self.design != REDIS_6:
                return self.parts
            return plus(self.parts, both(LIST_NODE * (1 + self.part_count)))
        if head.encoding.container == NO_CONTAINER:
            if (
                self.is_loaded
                and count <= (512 if kind == KIND_HASH else 128)
                and self.longest <= LONGEST_COMPACT
                and not (kind == KIND_SET and self.design == REDIS_6)
                and not (head.expiring_fields and self.design > REDIS_8)
            ):
                return listpack
        elif (head.expiring_fields and self.design > REDIS_8) or (
            kind == KIND_SET and self.design == REDIS_6 and head.encoding.container == LISTPACK
        ):  # This server has no compact form for the value, so the estimate uses the average element.
            count = max(count, <uint64_t>1)
            compact = self.content_bytes // count // (1 + (kind == KIND_HASH))
            compact -= min(compact, 2 + 5 * head.expiring_fields // count)
            listpack = element_cost(self.design, kind, compact, compact * (kind == KIND_HASH))
            self.parts = Cost(count * listpack.reported, count * listpack.allocated)
        else:
            return plus(self.parts, both(32 if head.expiring_fields else 0))
        return self.weigh_table(head)

    cdef Cost weigh_table(self, Head head) noexcept nogil:
        cdef int kind = head.encoding.kind
        cdef double own = buckets_of(self.design, head.elements, self.is_loaded)
        own += 56 if self.design <= REDIS_8 else 80
        own += head.expiring_fields * (17 if self.design <= REDIS_8 else 33) + SKIPLIST * (kind == KIND_ZSET)
        cdef bint is_bare = self.design == REDIS_8 or (self.design == REDIS_7 and kind == KIND_SET)
        return plus(self.parts, Cost(own, own + (chained_entries(head.elements) if is_bare else 0)))

    cdef Cost weigh_stream(self) noexcept nogil:
        cdef Cost cost = plus(self.parts, by_design(self.design, 31, 202, 121))
        cdef Cost radix = by_design(self.design, 545, RADIX_NODE, RADIX_NODE)
        cdef uint64_t spare = STREAM_NODE_ROOM - min(allocation(self.last_size), <uint64_t>STREAM_NODE_ROOM)
        spare *= self.part_count > 0 and not self.is_loaded
        self.spare_bytes += spare
        cost = plus(cost, Cost(spare * (self.design != REDIS_8), spare))
        return plus(cost, Cost(self.part_count * radix.reported, self.part_count * radix.allocated))


cdef inline Cost element_cost(Design design, int kind, size_t size, size_t value_size) noexcept nogil:
    cdef double held = text_allocation(size)
    if kind == KIND_HASH:
        if design > REDIS_7 and text_size(size) + value_size + 4 <= 128:
            held = allocation(text_size(size) + value_size + 4)
        else:
            held += text_allocation(value_size) + (ENTRY if design <= REDIS_7 else 8)
        return Cost(30 + size + value_size if design == REDIS_8 else held, held)
    if kind == KIND_SET:
        if design == REDIS_8 and size < 32:
            return Cost(ENTRY + text_size(size), held)
        return Cost(held + ENTRY * (design <= REDIS_8), held + ENTRY * (design == REDIS_6))
    if kind == KIND_ZSET:
        if design in (REDIS_8, VALKEY_9_1):
            held = skiplist_node(33 + text_size(size))
        else:
            held += skiplist_node(40)
        return Cost(held + ENTRY * (design <= REDIS_8), held + ENTRY * (design <= REDIS_7))
    if kind == KIND_ARRAY:
        return both(10 + (allocation(size + 2) if size > 7 else 0))
    return both(2 * ENTRY + held)


cdef inline Cost by_design(Design design, double old_redis, double redis_8, double valkey) noexcept nogil:
    """Up to Redis 8.0, MEMORY USAGE overestimates a radix tree, whose real size is as in Valkey."""
    return Cost(old_redis, valkey) if design <= REDIS_7 else both(redis_8 if design == REDIS_8 else valkey)
