cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.protocol._slots cimport SLOT_COUNT
from rdbkit.rdb.grammar._visitor cimport Head


cdef enum:
    WATCHED_SECONDS = 1 << 13
    STEPS = 256


cdef struct Load:
    uint64_t keys
    uint64_t memory


cdef struct Second:
    int64_t at
    uint64_t lead
    Load load


@cython.final
cdef class TopKeys:
    cdef readonly list heap
    cdef size_t most
    cdef uint64_t to_beat

    cdef int enter(self, uint64_t score, Head head, uint64_t memory) except -1 nogil
    cdef int absorb(self, TopKeys later) except -1
    cdef int push(self, tuple entry) except -1


@cython.final
cdef class Hotspots:
    cdef Load slots[SLOT_COUNT]
    cdef Second seconds[WATCHED_SECONDS]
    cdef Load steps[STEPS]
    cdef uint8_t wants_example[SLOT_COUNT >> 3]
    cdef size_t last_slot
    cdef Load last_key
    cdef int64_t origin_ms
    cdef dict slot_examples, second_examples

    cdef inline void settle(self) noexcept nogil
    cdef int count_key(
        self, const uint8_t* key, size_t size, size_t slot, int64_t deadline, uint64_t memory
    ) except -1 nogil
