from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from server.core.algorithms._blocks cimport Text
from server.core.types._mapping cimport Weighed


cdef enum:
    LONG = 255  # In place of a size, this byte says that the size is in the next word inward.


cdef struct Chunk:
    uint8_t* data
    size_t size
    size_t count


cdef struct Spot:
    size_t chunk
    size_t offset


cdef class Chunks(Weighed):
    cdef Chunk* ring  # No chunk is empty.
    cdef size_t head, chunk_count, capacity
    cdef size_t count, chunks_weight
    cdef readonly size_t text_bytes

    cdef Chunk* chunk_at(self, size_t index) noexcept
    cdef Spot spot_of(self, size_t position) noexcept
    cdef Text step(self, Spot* spot) noexcept
    cdef Text step_back(self, Spot* spot) noexcept
    cdef int push_one(self, Text item, bint left) except -1
    cdef int insert_at(self, Spot spot, Text item) except -1
    cdef int erase(self, Spot spot, size_t count) except -1
    cdef uint8_t* reshape(self, Chunk* chunk, size_t at, size_t removed, size_t added) except NULL
    cdef int add_chunk(self, size_t index, const uint8_t* data, size_t size, size_t count) except -1
    cdef void drop_chunk(self, size_t index) noexcept


cdef inline size_t frame_for(size_t size) noexcept:
    """Returns how many bytes stand on each side of an item."""
    return 1 if size < LONG else 1 + sizeof(size_t)


cdef inline Text item_after(const uint8_t* start) noexcept:
    cdef size_t size = start[0]
    if size == LONG:
        memcpy(&size, start + 1, sizeof(size))
    return Text(start + frame_for(size), size)


cdef inline Text item_before(const uint8_t* end) noexcept:
    cdef size_t size = end[-1]
    if size == LONG:
        memcpy(&size, end - 1 - sizeof(size), sizeof(size))
    return Text(end - frame_for(size) - size, size)
