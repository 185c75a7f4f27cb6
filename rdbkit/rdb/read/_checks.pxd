cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.kernels._fingerprints cimport Fingerprint, FingerprintSet
from rdbkit.kernels._span cimport Item
from rdbkit.rdb.grammar._visitor cimport Head, Id, Visitor
from rdbkit.rdb.modules._reader cimport ModuleReader


cdef enum:
    QUEUE_SIZE = 16
    SHOWN_BYTES = 101  # This is one more than a message shows, so that a longer name can be marked as cut.


cdef struct Candidate:
    Fingerprint mark
    uint64_t db
    uint64_t offset
    size_t size
    uint8_t name[SHOWN_BYTES]


cdef struct Deferred:
    Fingerprint mark
    uint32_t name_end
    uint64_t offset


@cython.final
cdef class Uniqueness:
    cdef FingerprintSet seen
    cdef object complain
    cdef Candidate queue[QUEUE_SIZE]
    cdef uint64_t added
    cdef uint64_t settled
    cdef bint allows_repeats
    cdef bint has_repeat
    # In a helper, the names are only listed in these, and they are all of one database.
    cdef Buffer deferred, deferred_names
    cdef uint64_t deferred_db

    cdef int repeat(self, const uint8_t* name, size_t size, uint64_t db, uint64_t offset) except -1 nogil
    cdef inline int defer(
        self, const uint8_t* name, size_t size, uint64_t db, uint64_t offset
    ) except -1 nogil
    cdef int absorb(self, Uniqueness other) except -1 nogil
    cdef inline int add_marked(
        self, Fingerprint mark, const uint8_t* name, size_t size, uint64_t db, uint64_t offset
    ) except -1 nogil
    cdef inline int add(self, const uint8_t* name, size_t size, uint64_t db, uint64_t offset) except -1 nogil
    cdef int settle_one(self) except -1 nogil
    cdef int settle(self) except -1 nogil
    cdef int reset(self) except -1 nogil
    cdef void forget(self) noexcept nogil


cdef class Checker(Visitor):
    cdef Uniqueness keys
    cdef bint checks_keys
    cdef Uniqueness members
    cdef Uniqueness part_members  # A helper uses this in place of `members` for a part of a value.
    cdef ModuleReader modules
    cdef readonly uint64_t key_count
    cdef readonly uint64_t expired_count
    cdef readonly list flawed
    cdef int64_t now_ms
    cdef bint is_flawed
    cdef bint has_members
    cdef bint is_ordered
    cdef bint has_previous
    cdef bint has_names
    cdef double previous_score
    cdef Buffer previous_member
    cdef set libraries
    cdef set functions
    cdef set group_names
    cdef set inner_names
    cdef bytes group_name
    cdef uint64_t path_number  # Fields of different paths may have the same name.
    cdef uint64_t pending_count
    cdef uint64_t claimed_count
    cdef uint64_t unclaimed_sum

    cdef Checker as_helper(self, Checker helper)
    cdef int flaw(self, str cause) except -1
    cdef int member(self, Item* item) except -1 nogil
    cdef int forget_names(self) except -1 nogil
    cdef int claim(self, Id id) except -1 nogil
