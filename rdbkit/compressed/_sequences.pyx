"""Reads LZ4 blocks that may be damaged. The lz4 library does not say where a block goes wrong.

A block is a row of sequences. A sequence is a token that holds two lengths, some literal bytes, and the
distance back to a match that is copied. The last sequence has no match. In a frame with linked blocks, a
match may reach into the `history`, which is the content before the block.
"""

from libc.stdint cimport int64_t, uint8_t

from rdbkit.kernels._buffer cimport Buffer, put, room
from rdbkit.kernels._span cimport Span, left_in

cdef enum:
    LAST_LITERALS = 5  # The format ends a block with at least this many literals.
    LONGEST_EXTENSION = 300  # No length in a 64 KiB block takes this many bytes.
    INVALID = -1


def measure(bytes block not None, size_t history_bytes, size_t limit):
    """Returns the size of the content, or None if the block is not valid."""
    cdef Span rest = span_of(block)
    cdef Sequence sequence
    cdef size_t size = 0
    while read_sequence(&rest, &sequence):
        size += sequence.literal_bytes
        if not sequence.match_bytes:
            has_its_ending = sequence.literal_bytes >= min(size, <size_t>LAST_LITERALS)
            return size if has_its_ending and 0 < size <= limit else None
        if not 0 < sequence.distance <= history_bytes + size:
            break
        size += sequence.match_bytes
    return None


def decode_start(bytes block not None, bytes history not None, size_t limit):
    """Returns the content up to the first fault, and whether that fault is only the end of `block`."""
    cdef Span rest = span_of(block)
    cdef Sequence sequence
    cdef Buffer out = Buffer()
    cdef size_t at, stop = len(history) + limit
    cdef uint8_t* match
    put(out, <const uint8_t*>history, len(history))
    while True:
        read_sequence(&rest, &sequence)
        if sequence.literal_bytes + sequence.match_bytes > stop - out.size:
            return out.data[len(history):out.size], False
        put(out, sequence.literals, sequence.literal_bytes)
        if not sequence.match_bytes or not 0 < sequence.distance <= out.size:
            return out.data[len(history):out.size], not sequence.match_bytes
        match = room(out, sequence.match_bytes) - sequence.distance
        for at in range(sequence.match_bytes):  # Copy byte by byte, since a match can overlap its copy.
            match[sequence.distance + at] = match[at]
        out.size += sequence.match_bytes


def place_of(bytes block not None, size_t content_offset):
    """Returns the place in a valid block that gives the content at that offset."""
    cdef Span whole = span_of(block), rest = whole
    cdef Sequence sequence
    while read_sequence(&rest, &sequence):
        if content_offset < sequence.literal_bytes + sequence.match_bytes:
            return sequence.literals - whole.at + min(content_offset, sequence.literal_bytes)
        content_offset -= sequence.literal_bytes + sequence.match_bytes
    return len(block)


def length_changes(bytes block not None, size_t history_bytes, sizes, offsets, bint only_bits):
    """Finds the changes of one byte in a length after which the block has a size in the range `sizes`.

    A distance that is not valid is changed too. Only sequences whose content begins in the range `offsets`
    are tried. Each result is that offset, a place in the block, and the new byte.
    """
    cdef Buffer copy = Buffer(), table = sizes_from_each_place(block)
    cdef size_t count = len(block), start = 0, produced = 0, literals, literals_end, stop, place
    cdef Span rest
    cdef Sequence sequence
    cdef bint goes_on = True, is_astray
    cdef list found = []
    put(copy, <const uint8_t*>block, count)
    while goes_on and start < count and produced < offsets.stop:
        rest = Span(copy.data + start, copy.data + count)
        goes_on = read_sequence(&rest, &sequence)
        literals = sequence.literals - copy.data if sequence.literal_bytes else start + 1
        literals_end, stop = literals + sequence.literal_bytes, rest.at - copy.data
        is_astray = sequence.match_bytes and not (
            0 < sequence.distance <= history_bytes + produced + sequence.literal_bytes
        )
        if produced >= offsets.start:
            places = [*range(start, literals), *range(literals_end + (0 if is_astray else 2), stop)]
            for place in places[:LONGEST_EXTENSION]:
                for byte, size in sizes_after_change(copy, start, place, table, only_bits):
                    if produced + size in sizes:
                        found.append((produced, place, byte))
        goes_on = goes_on and not is_astray
        start, produced = stop, produced + sequence.literal_bytes + sequence.match_bytes
    return found


cdef list sizes_after_change(Buffer block, size_t start, size_t place, Buffer table, bint only_bits):
    """Pairs each other byte at `place` with the size of the content from the sequence at `start` on."""
    cdef uint8_t present = block.data[place]
    cdef int flips
    cdef int64_t size
    cdef list found = []
    for flips in range(1, 256):
        if not (only_bits and flips & (flips - 1)):
            block.data[place] = present ^ flips
            size = size_from(Span(block.data, block.data + block.size), start, <int64_t*>table.data)
            if size != INVALID:
                found.append((present ^ flips, size))
    block.data[place] = present
    return found


cdef Buffer sizes_from_each_place(bytes block):
    """Returns, for each place, the size of the content that the sequences from there to the end give."""
    cdef Span whole = span_of(block)
    cdef Buffer table = Buffer()
    cdef size_t count = left_in(&whole), place, run = 0
    cdef int64_t* sizes = <int64_t*>room(table, (count + 1) * sizeof(int64_t))
    sizes[count] = INVALID
    for place in reversed(range(count)):
        run = run + 1 if whole.at[place] == 255 else 0
        sizes[place] = INVALID if run > LONGEST_EXTENSION else size_from(whole, place, sizes)
    return table


cdef inline int64_t size_from(Span whole, size_t start, const int64_t* later_sizes) except -2:
    cdef Span rest = Span(whole.at + start, whole.end)
    cdef Sequence sequence
    if not read_sequence(&rest, &sequence):
        return INVALID
    if not sequence.match_bytes:
        return sequence.literal_bytes
    cdef int64_t later = later_sizes[rest.at - whole.at]
    return INVALID if later == INVALID else <int64_t>(sequence.literal_bytes + sequence.match_bytes) + later
