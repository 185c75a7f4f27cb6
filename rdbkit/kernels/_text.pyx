"""Converts bytes and numbers to text and back, for the kernels that write one line for each key."""

from cpython.conversion cimport PyOS_double_to_string
from cpython.mem cimport PyMem_Free
from libc.math cimport fabs, frexp, ldexp, signbit
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy, memset

from rdbkit.kernels._allocation cimport leading_zeros
from rdbkit.kernels._buffer cimport (
    digits_before, drain_if_full, put, put_byte, put_literal, put_unsigned, room
)
from rdbkit.kernels._span cimport little64

from rdbkit.errors import Damaged
from rdbkit.text import quoted


cdef extern from * nogil:
    ctypedef unsigned long long wide "__uint128_t"


cdef const char* ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
cdef uint64_t HIGH_BITS = 0x8080808080808080ULL

cdef enum:
    BASE64_PIECE = 3 << 14
    EXACT_DIGITS = 15  # Any decimal of this many digits survives conversion to a double and back.
    WIDEST_DIGITS = 19  # Any number of this many digits fits 64 bits.
    UTF8_PIECE = 16
    STATE_MASK = 63

# A state of the UTF-8 check is a bit position. A byte's row in NEXT_STATES holds the next state at that
# position.
cdef enum:
    INVALID = 0
    BETWEEN_CHARACTERS = 6
    LACKS_ONE = 12
    LACKS_TWO = 18
    LACKS_THREE = 24
    AFTER_E0 = 30
    AFTER_ED = 36
    AFTER_F0 = 42
    AFTER_F4 = 48

cdef uint64_t NEXT_STATES[256]
cdef char LETTER_PAIRS[4096][2]  # This has the Base64 of each 12 bits.


cdef void fill_letter_pairs() noexcept:
    cdef int bits
    for bits in range(4096):
        LETTER_PAIRS[bits][0], LETTER_PAIRS[bits][1] = ALPHABET[bits >> 6], ALPHABET[bits & 63]


fill_letter_pairs()


cdef void allow(uint64_t state, int lowest, int highest, uint64_t next_state) noexcept:
    cdef int byte
    for byte in range(lowest, highest + 1):
        NEXT_STATES[byte] |= next_state << state


allow(BETWEEN_CHARACTERS, 0x00, 0x7F, BETWEEN_CHARACTERS)
allow(BETWEEN_CHARACTERS, 0xC2, 0xDF, LACKS_ONE)
allow(BETWEEN_CHARACTERS, 0xE1, 0xEC, LACKS_TWO)
allow(BETWEEN_CHARACTERS, 0xEE, 0xEF, LACKS_TWO)
allow(BETWEEN_CHARACTERS, 0xF1, 0xF3, LACKS_THREE)
allow(LACKS_ONE, 0x80, 0xBF, BETWEEN_CHARACTERS)
allow(LACKS_TWO, 0x80, 0xBF, LACKS_ONE)
allow(LACKS_THREE, 0x80, 0xBF, LACKS_TWO)
# After these four bytes, a narrower range shuts out overlong forms, surrogates and anything past U+10FFFF.
allow(BETWEEN_CHARACTERS, 0xE0, 0xE0, AFTER_E0)
allow(BETWEEN_CHARACTERS, 0xED, 0xED, AFTER_ED)
allow(BETWEEN_CHARACTERS, 0xF0, 0xF0, AFTER_F0)
allow(BETWEEN_CHARACTERS, 0xF4, 0xF4, AFTER_F4)
allow(AFTER_E0, 0xA0, 0xBF, LACKS_ONE)
allow(AFTER_ED, 0x80, 0x9F, LACKS_ONE)
allow(AFTER_F0, 0x90, 0xBF, LACKS_TWO)
allow(AFTER_F4, 0x80, 0x8F, LACKS_TWO)


cdef Spelling spelling_of(const uint8_t* data, size_t size) noexcept nogil:
    """Chooses how to write the bytes, by the same rule as rdbkit.text.to_text."""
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


cdef bint is_utf8(const uint8_t* data, size_t size) noexcept nogil:
    """Validates UTF-8 with no branch per byte, since recoded binary data makes branches unpredictable."""
    cdef uint64_t state = BETWEEN_CHARACTERS
    cdef size_t start = 0, i
    while start < size and state & STATE_MASK != INVALID:
        for i in range(start, min(start + UTF8_PIECE, size)):
            state = NEXT_STATES[data[i]] >> (state & STATE_MASK)
        start += UTF8_PIECE
    return state & STATE_MASK == BETWEEN_CHARACTERS


cdef int put_base64(Sink out, const uint8_t* data, size_t size) except -1 nogil:
    """Writes base64 without the "base64:" prefix. Calls can be chained while `size` is a multiple of 3."""
    cdef size_t piece, i
    cdef uint64_t bits
    cdef uint8_t* at
    while size:
        piece = min(size, <size_t>BASE64_PIECE)
        at = room(out, piece // 3 * 4 + 4)
        for i in range(piece // 3):
            bits = data[3 * i] << 16 | data[3 * i + 1] << 8 | data[3 * i + 2]
            memcpy(at, LETTER_PAIRS[bits >> 12], 2)
            memcpy(at + 2, LETTER_PAIRS[bits & 4095], 2)
            at += 4
        if piece % 3:
            bits = data[piece - 1] << 4 if piece % 3 == 1 else data[piece - 2] << 4 | data[piece - 1] >> 4
            memcpy(at, LETTER_PAIRS[bits], 2)
            at[2], at[3] = 61 if piece % 3 == 1 else ALPHABET[(data[piece - 1] & 15) << 2], 61
            at += 4
        out.size = at - out.data
        drain_if_full(out)
        data += piece
        size -= piece
    return 0


cdef int put_double(Buffer out, double number) except -1 nogil:
    """Writes a finite number in the fewest digits that read back as the same double."""
    cdef double size = fabs(number)
    cdef uint64_t scale = 1, scaled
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
    if 1e-3 <= size < 1e14 and put_fraction(out, number):
        return 0
    return put_repr(out, number)


cdef bint put_fraction(Buffer out, double number) except -1 nogil:
    """Tries 15, 16 and 17 digits in exact arithmetic. A case on a border is left to Python."""
    cdef int exponent, decimals = 0, count
    cdef uint64_t mantissa = <uint64_t>ldexp(frexp(fabs(number), &exponent), 53), digits
    cdef int shift = 53 - exponent
    cdef wide scale = 1, half = <wide>1 << (shift - 1), rest, error
    cdef uint8_t text[24]
    cdef uint8_t* start
    if mantissa == 1ULL << 52:  # The next lower double is nearer than the next higher one.
        return False
    while mantissa * scale >> shift < 100000000000000ULL:
        scale, decimals = scale * 10, decimals + 1
    for _ in range(3):
        digits, rest = mantissa * scale >> shift, mantissa * scale & (2 * half - 1)
        error = rest if rest < half else 2 * half - rest
        if rest == half or 2 * error == scale:
            return False
        if 2 * error < scale:
            digits += rest > half
            break
        scale, decimals = scale * 10, decimals + 1
    else:
        return False
    while decimals > 1 and digits % 10 == 0:
        digits, decimals = digits // 10, decimals - 1
    memset(text, b"0", 24)
    start = digits_before(text + 24, digits)
    count = max(text + 24 - start, decimals + 1)
    if number < 0:
        put_byte(out, b"-")
    put(out, text + 24 - count, count - decimals)
    put_byte(out, b".")
    put(out, text + 24 - decimals, decimals)
    return True


cdef int put_repr(Buffer out, double number) except -1 with gil:
    cdef char* text = PyOS_double_to_string(number, b"r", 0, 0, NULL)
    try:
        return put_literal(out, text)
    finally:
        PyMem_Free(text)


cdef int parse_double(const uint8_t* data, size_t size, double* number) except -1 nogil:
    cdef bint negative = size > 0 and data[0] == b"-"
    cdef size_t i = negative, digits = 0
    cdef uint64_t mantissa = 0, scale = 0
    while i < size and digits < WIDEST_DIGITS:
        if 48 <= data[i] <= 57:
            mantissa = mantissa * 10 + (data[i] - 48)
            scale *= 10
            digits += 1
        elif data[i] == b"." and not scale:
            scale = 1
        else:
            break
        i += 1
    if i < size or not digits:
        return parse_by_python(data, size, number)
    scale = scale or 1
    number[0] = <double>mantissa / scale if digits <= EXACT_DIGITS else exact_quotient(mantissa, scale)
    number[0] = -number[0] if negative else number[0]
    return 0


cdef double exact_quotient(uint64_t dividend, uint64_t divisor) noexcept nogil:
    """The quotient gets at least 64 bits, of which the lowest notes a remainder, so it is rounded once."""
    if not dividend:
        return 0
    cdef int shift = 64 + leading_zeros(dividend)
    cdef wide scaled = <wide>dividend << shift
    return ldexp(<double>(scaled // divisor | (scaled % divisor != 0)), -shift)


cdef int parse_by_python(const uint8_t* data, size_t size, double* number) except -1 with gil:
    text = data[:size]
    try:
        if b"_" in text:
            raise ValueError("a separator that only Python reads")
        number[0] = float(text)
    except ValueError:
        raise Damaged(f"the score {quoted(text)} is not a number") from None
    return 0


cdef bint parse_canonical_integer(const uint8_t* data, size_t size, int64_t* number) noexcept nogil:
    """Returns True only if the 64-bit integer would print back as exactly this text."""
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
