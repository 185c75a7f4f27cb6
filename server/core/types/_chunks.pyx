"""Holds the items of a list, packed in a ring of short chunks.

An item has its size on both sides, so that a chunk can be read from either end.
"""

cimport cython
from cpython.mem cimport PyMem_Free

from server.core.algorithms._blocks cimport (
    bytes_of, copied, is_same, resized, shrunk, splice, text_of, weight_of_block, write_text
)
from server.core.types._mapping cimport OBJECT_BYTES

cdef enum:
    CHUNK_BYTES = 2048  # A longer item has a chunk of its own.
    OWN_BYTES = OBJECT_BYTES + 16


cdef inline size_t framed(Text item) noexcept:
    return item.size + 2 * frame_for(item.size)


cdef inline void write_item(uint8_t* out, Text item) noexcept:
    cdef uint8_t* end = write_text(out + frame_for(item.size), item)
    if item.size < LONG:
        out[0] = end[0] = item.size
    else:
        out[0] = end[sizeof(size_t)] = LONG
        memcpy(out + 1, &item.size, sizeof(size_t))
        memcpy(end, &item.size, sizeof(size_t))


@cython.no_gc
cdef class Chunks(Weighed):
    def __dealloc__(self):
        cdef size_t index
        for index in range(self.chunk_count):
            PyMem_Free(Chunks.chunk_at(self, index).data)
        PyMem_Free(self.ring)

    def __len__(self):
        return self.count

    def __getitem__(self, Py_ssize_t position):
        cdef Spot spot = self.spot_of(checked(self, position))
        return bytes_of(self.step(&spot))

    def is_gone(self):
        return not self.count

    def push(self, items, *, bint left):
        for item in items:
            self.push_one(text_of(<bytes?>item), left)

    def pop(self, size_t count, *, bint left):
        """Returns the items in the order in which they were taken."""
        count = min(count, self.count)
        cdef list taken = items_from(self, 0 if left else self.count - count, count)
        if not left:
            taken.reverse()
        drop(self, count, left)
        return taken

    def drop(self, size_t count, *, bint left):
        drop(self, min(count, self.count), left)

    def insert(self, size_t position, bytes item not None):
        self.insert_at(self.spot_of(min(position, self.count)), text_of(item))

    def replace(self, Py_ssize_t position, bytes item not None):
        position = checked(self, position)
        self.insert_at(self.spot_of(position), text_of(item))
        self.erase(self.spot_of(position + 1), 1)

    def between(self, positions):
        """`positions` is a range with a step of 1."""
        cdef size_t start = min(positions.start, self.count) if positions else 0
        return items_from(self, start, min(<size_t>len(positions), self.count - start))

    def find(self, bytes item not None, *, bint left=True, size_t skip=0, size_t most=0, size_t reach=0):
        """Returns the positions of the matches after the first `skip`. A limit of 0 means none."""
        cdef Spot spot = self.spot_of(0 if left else self.count)
        cdef size_t walked
        cdef list found = []
        for walked in range(min(reach or self.count, self.count)):
            if not is_same(self.step(&spot) if left else self.step_back(&spot), text_of(item)):
                continue
            if skip:
                skip -= 1
                continue
            found.append(walked if left else self.count - 1 - walked)
            if <size_t>len(found) == most:
                break
        return found

    def remove(self, bytes item not None, size_t limit, *, bint left):
        """Stops after `limit` removals, without walking further. A `limit` of 0 means no limit."""
        cdef size_t removed = 0, chunks, unseen = self.count
        cdef Spot spot = self.spot_of(0 if left else self.count)
        cdef Text wanted = text_of(item)
        while unseen and not 0 < limit == removed:
            unseen -= 1
            if not is_same(self.step(&spot) if left else self.step_back(&spot), wanted):
                continue
            if left:
                spot.offset -= framed(wanted)
            chunks = self.chunk_count
            self.erase(spot, 1)
            removed += 1
            if chunks != self.chunk_count and spot.chunk:
                spot = Spot(spot.chunk - 1, self.chunk_at(spot.chunk - 1).size)
        return removed

    cdef size_t weigh(self) noexcept:
        return OWN_BYTES + weight_of_block(self.capacity * sizeof(Chunk)) + self.chunks_weight

    cdef Chunk* chunk_at(self, size_t index) noexcept:
        return self.ring + ((self.head + index) & (self.capacity - 1))

    cdef Spot spot_of(self, size_t position) noexcept:
        """Returns where an item starts, or for `count` where the last one ends. It takes the shorter way."""
        cdef size_t index = 0, start = 0
        if not position:
            return Spot(0, 0)
        if position < self.count // 2:
            while start + self.chunk_at(index).count <= position:
                start, index = start + self.chunk_at(index).count, index + 1
        else:
            index = self.chunk_count - 1
            start = self.count - self.chunk_at(index).count
            while start > position:
                index -= 1
                start -= self.chunk_at(index).count
        cdef Chunk* chunk = self.chunk_at(index)
        cdef Spot spot = Spot(index, 0)
        if position - start < chunk.count // 2:
            for _ in range(position - start):
                self.step(&spot)
        else:
            spot.offset = chunk.size
            for _ in range(start + chunk.count - position):
                self.step_back(&spot)
        return spot

    cdef Text step(self, Spot* spot) noexcept:
        """Passes over the next item, which must exist. The spot stays in that item's chunk."""
        if spot.offset == self.chunk_at(spot.chunk).size:
            spot[0] = Spot(spot.chunk + 1, 0)
        cdef Text item = item_after(self.chunk_at(spot.chunk).data + spot.offset)
        spot.offset += framed(item)
        return item

    cdef Text step_back(self, Spot* spot) noexcept:
        if not spot.offset:
            spot[0] = Spot(spot.chunk - 1, self.chunk_at(spot.chunk - 1).size)
        cdef Text item = item_before(self.chunk_at(spot.chunk).data + spot.offset)
        spot.offset -= framed(item)
        return item

    cdef int push_one(self, Text item, bint left) except -1:
        return self.insert_at(self.spot_of(0 if left else self.count), item)

    cdef int insert_at(self, Spot spot, Text item) except -1:
        cdef size_t size = framed(item), moved = 0
        cdef Chunk* chunk
        cdef Spot rest
        if spot.chunk and not spot.offset and self.chunk_at(spot.chunk).size + size > CHUNK_BYTES:
            spot = Spot(spot.chunk - 1, self.chunk_at(spot.chunk - 1).size)
        chunk = self.chunk_at(spot.chunk) if self.count else NULL
        if chunk != NULL and chunk.size + size > CHUNK_BYTES and 0 < spot.offset < chunk.size:
            rest = spot
            while rest.offset < chunk.size:
                self.step(&rest)
                moved += 1
            self.add_chunk(spot.chunk + 1, chunk.data + spot.offset, chunk.size - spot.offset, moved)
            chunk = self.chunk_at(spot.chunk)
            self.reshape(chunk, spot.offset, chunk.size - spot.offset, 0)
            chunk.count -= moved
        if chunk == NULL or chunk.size + size > CHUNK_BYTES:
            spot.chunk += spot.offset > 0
            self.add_chunk(spot.chunk, NULL, size, 1)
            write_item(self.chunk_at(spot.chunk).data, item)
        else:
            write_item(self.reshape(chunk, spot.offset, 0, size), item)
            chunk.count += 1
        self.count += 1
        self.text_bytes += item.size
        return 0

    cdef int erase(self, Spot spot, size_t count) except -1:
        """The items must all be in the spot's chunk."""
        cdef Chunk* chunk = self.chunk_at(spot.chunk)
        cdef Spot end = spot
        for _ in range(count):
            self.text_bytes -= self.step(&end).size
        self.count -= count
        chunk.count -= count
        if chunk.count:
            self.reshape(chunk, spot.offset, end.offset - spot.offset, 0)
        else:
            self.drop_chunk(spot.chunk)
        return 0

    cdef uint8_t* reshape(self, Chunk* chunk, size_t at, size_t removed, size_t added) except NULL:
        cdef uint8_t* gap = splice(&chunk.data, chunk.size, at, removed, added)
        self.chunks_weight += weight_of_block(chunk.size - removed + added) - weight_of_block(chunk.size)
        chunk.size += added - removed
        return gap

    cdef int add_chunk(self, size_t index, const uint8_t* data, size_t size, size_t count) except -1:
        """Without `data`, the caller fills the chunk."""
        cdef size_t other, capacity = 2 * self.capacity or 1
        cdef uint8_t* block = NULL
        if self.chunk_count == self.capacity:
            self.ring = <Chunk*>resized(self.ring, capacity * sizeof(Chunk))
            memcpy(self.ring + self.capacity, self.ring, self.head * sizeof(Chunk))
            self.capacity = capacity
        block = splice(&block, 0, 0, 0, size) if data == NULL else copied(data, size)
        if index < self.chunk_count - index:
            self.head = (self.head - 1) & (self.capacity - 1)
            for other in range(index):
                self.chunk_at(other)[0] = self.chunk_at(other + 1)[0]
        else:
            for other in range(self.chunk_count, index, -1):
                self.chunk_at(other)[0] = self.chunk_at(other - 1)[0]
        self.chunk_at(index)[0] = Chunk(block, size, count)
        self.chunk_count += 1
        self.chunks_weight += weight_of_block(size)
        return 0

    cdef void drop_chunk(self, size_t index) noexcept:
        cdef size_t other
        self.chunks_weight -= weight_of_block(self.chunk_at(index).size)
        PyMem_Free(self.chunk_at(index).data)
        self.chunk_count -= 1
        if index < self.chunk_count - index:
            for other in range(index, 0, -1):
                self.chunk_at(other)[0] = self.chunk_at(other - 1)[0]
            self.head = (self.head + 1) & (self.capacity - 1)
        else:
            for other in range(index, self.chunk_count):
                self.chunk_at(other)[0] = self.chunk_at(other + 1)[0]
        if self.chunk_count == 1:  # A queue that was once long gives its ring back.
            self.ring[0] = self.chunk_at(0)[0]
            self.head, self.capacity = 0, 1
            self.ring = <Chunk*>shrunk(self.ring, sizeof(Chunk))


cdef Py_ssize_t checked(Chunks items, Py_ssize_t position) except -1:
    """A negative position counts from the end."""
    if not -<Py_ssize_t>items.count <= position < <Py_ssize_t>items.count:
        raise IndexError(position)
    return position + <Py_ssize_t>items.count if position < 0 else position


cdef list items_from(Chunks items, size_t start, size_t count):
    cdef Spot spot = items.spot_of(start)
    return [bytes_of(items.step(&spot)) for _ in range(count)]


cdef int drop(Chunks items, size_t count, bint left) except -1:
    cdef size_t some
    while count:
        some = min(count, items.chunk_at(0 if left else items.chunk_count - 1).count)
        items.erase(items.spot_of(0 if left else items.count - some), some)
        count -= some
    return 0
