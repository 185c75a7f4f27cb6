"""Tells raw deflate (RFC 1951), which has no header, from random bytes. It produces no output.

Random tokens are common, and asking zlib about each would take a call to Python.
"""

from libc.stdint cimport int64_t, uint32_t

cdef enum:
    STORED = 0
    FIXED_CODES = 1
    OWN_CODES = 2
    END_OF_BLOCK = 256
    LONGEST_CHECK_BITS = 8 * 1024  # Random bytes break a rule long before this.


cdef struct Bits:
    const uint8_t* data
    size_t at
    size_t end


cdef inline uint32_t bit(Bits* bits) noexcept nogil:
    """Past the end it gives zeros, and `at` shows that."""
    bits.at += 1
    return bits.data[(bits.at - 1) >> 3] >> ((bits.at - 1) & 7) & 1 if bits.at <= bits.end else 0


cdef inline uint32_t number(Bits* bits, int count) noexcept nogil:
    cdef uint32_t value = 0
    cdef int place
    for place in range(count):
        value |= bit(bits) << place
    return value


cdef inline uint32_t code(Bits* bits, int count) noexcept nogil:
    """A Huffman code comes with its highest bit first."""
    cdef uint32_t value = 0
    for _ in range(count):
        value = value << 1 | bit(bits)
    return value


cdef inline uint32_t fixed_symbol(Bits* bits) noexcept nogil:
    cdef uint32_t value = code(bits, 7)
    if value < 24:
        return END_OF_BLOCK + value
    value = value << 1 | bit(bits)
    if value < 200:
        return value - 48 if value < 192 else value + 88
    return (value << 1 | bit(bits)) - 256


cdef bint has_whole_table(Bits* bits) noexcept nogil:
    """The code that describes a block's own codes must leave no bit pattern unused."""
    cdef uint32_t length, used = 0
    if number(bits, 5) > 29 or number(bits, 5) > 29:
        return False
    for _ in range(number(bits, 4) + 4):
        length = number(bits, 3)
        used += 128 >> length if length else 0
    return used == 128 and bits.at < bits.end


cdef int64_t after_fixed_block(Bits* bits, int64_t written) noexcept nogil:
    """Returns the size of the output so far, or -1 if the block breaks a rule."""
    cdef uint32_t symbol, length, distance
    cdef int extra
    while bits.at < min(bits.end, <size_t>LONGEST_CHECK_BITS):
        if (symbol := fixed_symbol(bits)) == END_OF_BLOCK:
            return written
        if symbol < END_OF_BLOCK:
            written += 1
            continue
        if symbol > 285:
            return -1
        if symbol < 265 or symbol == 285:
            length = 258 if symbol == 285 else symbol - 254
        else:
            extra = (symbol - 261) // 4
            length = 3 + (4 + (symbol - 261) % 4 << extra) + number(bits, extra)
        if (distance := code(bits, 5)) > 29:
            return -1
        if distance > 3:
            extra = distance // 2 - 1
            distance = (2 + distance % 2 << extra) + number(bits, extra)
        if distance >= written:
            return -1
        written += length
    return written if bits.at >= LONGEST_CHECK_BITS else -1


cdef bint may_be_deflate(const uint8_t* data, size_t size) noexcept nogil:
    cdef Bits bits = Bits(data, 0, 8 * size)
    cdef int64_t written = 0
    cdef uint32_t is_last = False, kind, length
    while not is_last:
        if bits.at >= min(bits.end, <size_t>LONGEST_CHECK_BITS):
            break
        is_last, kind = bit(&bits), number(&bits, 2)
        if kind == STORED:
            bits.at = (bits.at + 7) // 8 * 8
            length = number(&bits, 16)
            return length ^ number(&bits, 16) == 0xFFFF and bits.at + 8 * length <= bits.end
        if kind != FIXED_CODES:
            return kind == OWN_CODES and has_whole_table(&bits)
        if (written := after_fixed_block(&bits, written)) < 0:
            return False
    return bits.at >= LONGEST_CHECK_BITS or (is_last and (bits.at + 7) // 8 == size)
