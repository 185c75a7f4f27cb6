"""Bytes and numbers as text, for the kernels that format a line a key."""

from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from libc.math cimport fabs, signbit
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

from rdbkit._buffer cimport drain_if_full, put_byte, put_literal, put_unsigned, room
from rdbkit._span cimport little64

from rdbkit.errors import Damaged
from rdbkit.text import quoted

cdef const char* ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
cdef uint64_t HIGH_BITS = 0x8080808080808080ULL

cdef enum:
    BASE64_PIECE = 3 << 14
    EXACT_DIGITS = 15  # any decimal of this many digits survives a trip through a double


cdef Spelling spelling_of(const uint8_t* data, size_t size) noexcept:
    """The rule of rdbkit.text.to_text."""
    cdef size_t i = 0
    if size >= 7 and data[6] == b":" and memcmp(data, b"base64:", 7) == 0:
        return BASE64
    while size - i >= 8 and not little64(data + i) & HIGH_BITS:
        i += 8
    if size >= 8 and size - i < 8 and not little64(data + size - 8) & HIGH_BITS:
        return ASCII
    while i < size and data[i] < 0x80:
        i += 1
    if i == size:
        return ASCII
    return UTF8 if is_utf8(data + i, size - i) else BASE64


cdef bint is_utf8(const uint8_t* data, size_t size) noexcept:
    cdef size_t i = 0, following
    cdef uint8_t lead, lowest, highest
    while i < size:
        lead = data[i]
        i += 1
        if lead < 0x80:
            continue
        following = 1 + (lead >= 0xE0) + (lead >= 0xF0)
        if lead < 0xC2 or lead > 0xF4 or following > size - i:
            return False
        # The second byte's range shuts out overlong forms, surrogates and anything past U+10FFFF.
        lowest = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        highest = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while following:
            if not lowest <= data[i] <= highest:
                return False
            lowest, highest = 0x80, 0xBF
            following -= 1
            i += 1
    return True


cdef int put_base64(Sink out, const uint8_t* data, size_t size) except -1:
    """Without the mark. Calls can be chained while `size` is a multiple of three."""
    cdef size_t piece, i
    cdef uint64_t bits
    cdef uint8_t* at
    while size:
        piece = min(size, <size_t>BASE64_PIECE)
        at = room(out, piece // 3 * 4 + 4)
        for i in range(0, piece, 3):
            bits = data[i] << 16
            bits |= data[i + 1] << 8 if i + 1 < piece else 0
            bits |= data[i + 2] if i + 2 < piece else 0
            at[0] = ALPHABET[bits >> 18]
            at[1] = ALPHABET[bits >> 12 & 63]
            at[2] = ALPHABET[bits >> 6 & 63] if i + 1 < piece else 61
            at[3] = ALPHABET[bits & 63] if i + 2 < piece else 61
            at += 4
        out.size = at - out.data
        drain_if_full(out)
        data += piece
        size -= piece
    return 0


cdef int put_double(Buffer out, double number) except -1:
    """A finite number, in the fewest digits that read back as the same double."""
    cdef double size = fabs(number)
    cdef uint64_t scale = 1, scaled
    cdef char* text
    if number == 0:
        return put_literal(out, "-0.0" if signbit(number) else "0")
    # Most scores have few decimals, and the general algorithm is ten times slower.
    while scale <= 1000000 and size * scale < 1e15:
        scaled = <uint64_t>(size * scale + 0.5)
        if <double>scaled / scale == size:
            if number < 0:
                put_byte(out, b"-")
            put_unsigned(out, scaled // scale)
            if scale > 1:
                put_byte(out, b".")
            while scale > 1:
                scale //= 10
                put_byte(out, 48 + scaled // scale % 10)
            return 0
        scale *= 10
    text = PyOS_double_to_string(number, b"r", 0, 0, NULL)
    try:
        return put_literal(out, text)
    finally:
        PyMem_Free(text)


cdef int parse_double(const uint8_t* data, size_t size, double* number) except -1:
    cdef bint negative = size > 0 and data[0] == b"-"
    cdef size_t i = negative, digits = 0
    cdef uint64_t mantissa = 0, scale = 0
    while i < size and digits < EXACT_DIGITS:
        if 48 <= data[i] <= 57:
            mantissa = mantissa * 10 + (data[i] - 48)
            scale *= 10
            digits += 1
        elif data[i] == b"." and not scale:
            scale = 1
        else:
            break
        i += 1
    if i == size and digits:
        number[0] = (-<double>mantissa if negative else <double>mantissa) / (scale or 1)
        return 0
    text = data[:size]
    try:
        if b"_" in text:
            raise ValueError("a separator that only Python reads")
        number[0] = float(text)
    except ValueError:
        raise Damaged(f"the score {quoted(text)} is not a number") from None
    return 0


cdef bint parse_canonical_integer(const uint8_t* data, size_t size, int64_t* number) noexcept:
    """True only for text that the 64-bit integer would print back exactly."""
    cdef bint negative = size > 0 and data[0] == b"-"
    cdef size_t digits = size - negative, i
    cdef uint64_t magnitude = 0
    if digits == 0 or digits > 19 or (data[negative] == b"0" and size > 1):
        return False
    for i in range(<size_t>negative, size):
        if not 48 <= data[i] <= 57:
            return False
        magnitude = magnitude * 10 + (data[i] - 48)
    if magnitude > 0x7FFFFFFFFFFFFFFFULL + negative:
        return False
    number[0] = <int64_t>(0 - magnitude if negative else magnitude)
    return True
