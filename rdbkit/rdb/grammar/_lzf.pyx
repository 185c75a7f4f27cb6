"""Implements LZF, which compresses the strings inside an RDB.

A control byte below 32 is followed by that many literal bytes, plus one. Any other is a reference: three bits
of length (7 means that another byte adds to it), then 13 bits of distance. The readers take whole operations
only and leave the rest in `source`, so input can come in pieces.
"""

from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from rdbkit.kernels._buffer cimport room
from rdbkit.kernels._span cimport left_in, little16

from rdbkit.errors import Damaged

cdef enum:
    STRIDE = 16
    SLACK = 264 + 2 * STRIDE  # The last operation may overshoot, and copies are made in whole strides.
    MAX_LITERALS = 32
    MAX_LENGTH = 264
    MAX_DISTANCE = 8192
    MAX_TABLE_BITS = 14


cdef int bad_reference() except -1 nogil:
    raise Damaged("a compressed string refers to data before its own start")


cdef inline size_t operation_size(size_t control) noexcept nogil:
    return control + 2 if control < 32 else 2 + (control >= 0xE0)


cdef inline size_t reference_length(const uint8_t* at) noexcept nogil:
    return (at[0] >> 5) + 2 + (at[1] if at[0] >= 0xE0 else 0)


cdef inline size_t reference_distance(const uint8_t* at) noexcept nogil:
    return ((at[0] & 31) << 8 | at[1 + (at[0] >= 0xE0)]) + 1


cdef int inflate(Span* source, Buffer out, size_t plain_size) except -1 nogil:
    """Decompresses into `out`, and stops soon after `plain_size` bytes. The caller must check the size."""
    if out.size > plain_size:
        return 0
    room(out, min(plain_size - out.size, left_in(source) * MAX_EXPANSION) + SLACK)
    cdef const uint8_t* at = source.at
    cdef const uint8_t* end = source.end
    cdef uint8_t* base = out.data
    cdef size_t size = out.size, used, length, distance, i
    while at < end and size <= plain_size:
        used = operation_size(at[0])
        if used > <size_t>(end - at):
            break
        if at[0] < 32:
            length = used - 1
            if end - at >= MAX_OPERATION:
                memcpy(base + size, at + 1, 32)
            else:
                memcpy(base + size, at + 1, length)
        else:
            length, distance = reference_length(at), reference_distance(at)
            if distance > size:
                bad_reference()
            if distance >= STRIDE:
                memcpy(base + size, base + size - distance, STRIDE)
                memcpy(base + size + STRIDE, base + size - distance + STRIDE, STRIDE)
                i = 2 * STRIDE
                while i < length:
                    memcpy(base + size + i, base + size - distance + i, STRIDE)
                    i += STRIDE
            else:
                for i in range(length):
                    base[size + i] = base[size + i - distance]
        size += length
        at += used
    source.at, out.size = at, size
    return 0


cdef int measure(Span* source, size_t* produced) except -1 nogil:
    """Makes the same checks as `inflate` and adds up the size of the output, without producing it."""
    cdef const uint8_t* at = source.at
    cdef const uint8_t* end = source.end
    cdef size_t size = produced[0], used
    while at < end:
        used = operation_size(at[0])
        if used > <size_t>(end - at):
            break
        if at[0] < 32:
            size += used - 1
        else:
            if reference_distance(at) > size:
                bad_reference()
            size += reference_length(at)
        at += used
    source.at, produced[0] = at, size
    return 0


cdef inline uint32_t triple(const uint8_t* at) noexcept nogil:
    return little16(at) | at[2] << 16


cdef inline uint32_t table_slot(const uint8_t* at, int bits) noexcept nogil:
    return <uint32_t>(triple(at) * 0x9E3779B1U) >> (32 - bits)


cdef inline size_t put_literals(const uint8_t* data, size_t count, uint8_t* out) noexcept nogil:
    cdef size_t written = 0, run
    while count:
        run = min(count, <size_t>MAX_LITERALS)
        out[written] = run - 1
        memcpy(out + written + 1, data, run)
        written += run + 1
        data += run
        count -= run
    return written


cdef inline size_t literal_cost(size_t count) noexcept nogil:
    return count + (count + MAX_LITERALS - 1) // MAX_LITERALS


cdef size_t deflate(const uint8_t* data, size_t size, uint8_t* out, size_t limit) noexcept nogil:
    """Returns the compressed size, or 0 if that would be more than `limit`."""
    cdef uint32_t latest[1 << MAX_TABLE_BITS]  # This maps three bytes to the place where they were last seen.
    cdef int bits = 8
    while bits < MAX_TABLE_BITS and <size_t>1 << bits < 4 * size:
        bits += 1
    memset(latest, 0, sizeof(uint32_t) << bits)
    cdef size_t at = 0, literals = 0, written = 0, distance, length, longest, slot, inside
    while at + 3 <= size:
        slot = table_slot(data + at, bits)
        distance = <uint32_t>(at - latest[slot])
        latest[slot] = <uint32_t>at
        if not 0 < distance <= MAX_DISTANCE or triple(data + at - distance) != triple(data + at):
            at += 1
            literals += 1
            continue
        length, longest = 3, min(size - at, <size_t>MAX_LENGTH)
        while length < longest and data[at + length] == data[at + length - distance]:
            length += 1
        if written + literal_cost(literals) + 3 > limit:
            return 0
        written += put_literals(data + at - literals, literals, out + written)
        literals = 0
        out[written] = min(length - 2, <size_t>7) << 5 | (distance - 1) >> 8
        if length >= 9:
            written += 1
            out[written] = length - 9
        out[written + 1] = (distance - 1) & 0xFF
        written += 2
        for inside in range(at + 1, min(at + length, size - 2)):
            latest[table_slot(data + inside, bits)] = <uint32_t>inside
        at += length
    literals += size - at
    if written + literal_cost(literals) > limit:
        return 0
    return written + put_literals(data + size - literals, literals, out + written)
