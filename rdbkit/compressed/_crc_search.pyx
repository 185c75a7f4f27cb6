"""Finds the changed byte of an LZ4 block that explains a wrong CRC-64 of the content.

The CRC is linear, so each byte of content has a weight: flipping its bits changes the CRC by their product
with that weight. A byte that matches copy also carries the weights of its copies. One pass from the end to
the start adds these up, and each possible change can then be tested without decoding anything again.

Products are those of the CRC's field, in which the highest bit of a number stands for 1.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from rdbkit.compressed._sequences cimport Sequence, read_sequence, span_of
from rdbkit.kernels._buffer cimport Buffer, put, room
from rdbkit.kernels._span cimport Span, left_in

from rdbkit.kernels.crc64 import crc64

cpdef enum Depth:
    LITERALS
    DISTANCE_BITS
    DISTANCE_BYTES

cdef enum:
    HISTORY = 1 << 16
    FILTER = 1 << 16
    MOST_DISTANCES = 2 * 255

cdef uint64_t FORWARD[256]
FORWARD[:] = [crc64(bytes([byte]), 0) for byte in range(256)]


cdef inline uint64_t shifted(uint64_t number) noexcept:
    return number >> 1 ^ (FORWARD[0x80] if number & 1 else 0)


cdef uint64_t product(uint64_t a, uint64_t b) noexcept:
    cdef uint64_t result = 0
    while a:
        result ^= b if a >> 63 else 0
        a, b = a << 1, shifted(b)
    return result


cdef uint64_t inverse(uint64_t number) noexcept:
    """Returns the inverse in the CRC's field, which is `number` to the power of 2**64 - 2."""
    cdef uint64_t result = 1ULL << 63
    for _ in range(63):
        number = product(number, number)
        result = product(result, number)
    return result


cdef inline void fill_products(uint64_t* products, uint64_t weight) noexcept:
    """Fills in 16 products for the high half of a byte, and then 16 for the low half."""
    cdef int half, bit, known
    for half in range(0, 32, 16):
        products[half] = 0
        for bit in range(3, -1, -1):
            for known in range(0, 16, 2 << bit):
                products[half + known + (1 << bit)] = products[half + known] ^ weight
            weight = shifted(weight)


@cython.final
cdef class Weights:
    """Holds the weights for content in `span` whose CRC is wrong by `syndrome`.

    Enter the last block first.
    """

    cdef uint64_t syndrome, plain_weight
    cdef int64_t first, stop, reached
    cdef uint64_t wanted[256]  # At the weight `wanted[bits]`, flipping those bits explains the syndrome.
    cdef uint8_t may_be_wanted[FILTER]
    cdef Buffer weights  # The history's weights come first, and then the block's.
    cdef size_t size

    def __init__(self, span, uint64_t syndrome):
        cdef uint64_t flips
        self.syndrome, self.plain_weight = syndrome, FORWARD[0x80]
        self.first, self.stop, self.reached = span.start, span.stop, span.stop
        self.weights = Buffer()
        memset(room(self.weights, HISTORY * sizeof(uint64_t)), 0, HISTORY * sizeof(uint64_t))
        for flips in range(1, 256):
            self.wanted[flips] = product(syndrome, inverse(flips << 56))
            self.may_be_wanted[self.wanted[flips] % FILTER] = True

    def enter(self, int64_t start, size_t size):
        """Moves to the block whose content has that offset and size."""
        cdef Buffer earlier = Buffer()
        cdef uint64_t* weights = <uint64_t*>room(earlier, (HISTORY + size) * sizeof(uint64_t))
        cdef uint64_t weight = self.plain_weight
        cdef int64_t offset
        memset(weights, 0, size * sizeof(uint64_t))
        memcpy(weights + size, self.weights.data, HISTORY * sizeof(uint64_t))
        for offset in range(self.reached - 1, max(start, self.first) - 1, -1):
            if offset - start < <int64_t>size:
                weights[HISTORY + offset - start] ^= weight
            weight = FORWARD[weight & 255] ^ weight >> 8
        self.weights, self.size, self.plain_weight = earlier, size, weight
        self.reached = min(self.reached, max(start, self.first))

    def is_explained_by(self, bytes present not None, bytes proposed not None):
        """Returns whether `proposed`, as the block's content, gives the right CRC. Call before `changes`."""
        cdef uint64_t* weights = <uint64_t*>self.weights.data + HISTORY
        cdef uint64_t sums[256]
        cdef uint64_t total = 0, flips
        cdef const uint8_t* a = present
        cdef const uint8_t* b = proposed
        cdef size_t at
        if not <size_t>len(present) == <size_t>len(proposed) == self.size:
            return False
        memset(sums, 0, sizeof(sums))
        for at in range(self.size):
            sums[a[at] ^ b[at]] ^= weights[at]
        for flips in range(1, 256):
            total ^= product(flips << 56, sums[flips])
        return total == self.syndrome

    def changes(self, bytes block not None, bint is_stored, bytes window not None, Depth depth):
        """Returns each place in the block, with its new byte, that makes the CRC right.

        `window` is the history, if the block may use one, and then the block's content.
        """
        cdef Span whole = span_of(block)
        cdef Buffer listed = list_sequences(whole, is_stored)
        cdef Sequence* sequence = <Sequence*>(listed.data + listed.size)
        cdef int64_t history = len(window) - <int64_t>self.size, at = self.size, step
        cdef uint64_t* weights = <uint64_t*>self.weights.data + HISTORY
        cdef list found = []
        while sequence > <Sequence*>listed.data:
            sequence -= 1
            at -= sequence.match_bytes
            if history < 0 or at < <int64_t>sequence.literal_bytes or (
                sequence.match_bytes and <int64_t>sequence.distance > history + at
            ):
                raise ValueError("the block does not give that content")
            if sequence.match_bytes and depth != LITERALS:
                place = sequence.literals + sequence.literal_bytes - whole.at
                found += self.distances(sequence, window, history + at, weights + at, depth, place)
            for step in range(at + <int64_t>sequence.match_bytes - 1, at - 1, -1):
                weights[step - <int64_t>sequence.distance] ^= weights[step]
            at -= sequence.literal_bytes
            for step in range(<int64_t>sequence.literal_bytes):
                if self.may_be_wanted[weights[at + step] % FILTER]:
                    self.note_literal(weights[at + step], sequence.literals + step, whole.at, found)
        return found

    cdef int note_literal(
        self, uint64_t weight, const uint8_t* literal, const uint8_t* block, list found
    ) except -1:
        cdef int flips
        for flips in range(1, 256):
            if self.wanted[flips] == weight:
                found.append((literal - block, literal[0] ^ flips))
        return 0

    cdef list distances(
        self, Sequence* sequence, bytes window, size_t at, const uint64_t* weights, Depth depth, size_t place
    ):
        """Tries other distances for the match whose copy begins at `at` in the window."""
        cdef const uint8_t* copy = <const uint8_t*>window + at
        cdef size_t others[MOST_DISTANCES]
        cdef uint64_t totals[MOST_DISTANCES]
        cdef uint64_t products[32]
        cdef size_t count = 0, number, step, other, flips
        cdef int shift
        cdef list found = []
        for shift in range(0, 16, 8):
            flips = 1
            while flips < 256:
                others[count], totals[count] = sequence.distance ^ flips << shift, 0
                count += 0 < others[count] <= at
                flips += 1 if depth == DISTANCE_BYTES else flips
        for step in range(sequence.match_bytes):
            fill_products(products, weights[step])
            for number in range(count):
                other = others[number]
                flips = copy[step] ^ (copy - other)[step if step < other else step % other]
                totals[number] ^= products[flips >> 4] ^ products[16 + (flips & 15)]
        for number in range(count):
            if totals[number] == self.syndrome:
                other = others[number]
                is_low = (other ^ sequence.distance) < 256
                found.append((place, other & 255) if is_low else (place + 1, other >> 8))
        return found


cdef Buffer list_sequences(Span rest, bint is_stored):
    cdef Buffer listed = Buffer()
    cdef Sequence sequence = Sequence(rest.at, left_in(&rest), 0, 0)
    if is_stored:
        put(listed, &sequence, sizeof(sequence))
    while not is_stored and read_sequence(&rest, &sequence):
        put(listed, &sequence, sizeof(sequence))
    return listed
