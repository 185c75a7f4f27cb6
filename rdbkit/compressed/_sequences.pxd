from libc.stdint cimport uint8_t

from rdbkit.kernels._span cimport Span, left_in, little16, take


cdef struct Sequence:
    const uint8_t* literals
    size_t literal_bytes
    size_t distance
    size_t match_bytes  # This is 0 in the last sequence of a block.


cdef inline bint extend_length(Span* rest, size_t* length) except -1:
    cdef uint8_t byte = 255
    while byte == 255:
        if not left_in(rest):
            return False
        byte = take(rest, 1)[0]
        length[0] += byte
    return True


cdef inline bint read_sequence(Span* rest, Sequence* sequence) except -1:
    """Returns False if the block ends inside the sequence, which then holds only the literals that remain."""
    sequence[0] = Sequence(rest.end, 0, 0, 0)
    if not left_in(rest):
        return False
    cdef uint8_t token = take(rest, 1)[0]
    cdef size_t literal_bytes = token >> 4, match_bytes = token & 15
    if literal_bytes == 15 and not extend_length(rest, &literal_bytes):
        return False
    sequence.literal_bytes = min(literal_bytes, left_in(rest))
    sequence.literals = take(rest, sequence.literal_bytes)
    if left_in(rest) < 2:
        return sequence.literal_bytes == literal_bytes and not left_in(rest)
    sequence.distance = little16(take(rest, 2))
    if match_bytes == 15 and not extend_length(rest, &match_bytes):
        return False
    sequence.match_bytes = match_bytes + 4
    return True


cdef inline Span span_of(bytes data) noexcept:
    cdef const uint8_t* start = data
    return Span(start, start + len(data))
