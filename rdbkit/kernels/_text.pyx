"""Converts bytes and numbers to text and back, for the kernels that write one line for each key."""

from libc.math cimport INFINITY, fabs, ldexp, signbit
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
    LONGEST_DOUBLE = 40  # Servers write none with more bytes.
    LEAST_POWER = -292  # Printing any double needs the powers of ten from this one to the next.
    GREATEST_POWER = 324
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
    if number < 0:
        put_byte(out, b"-")
    cdef int power
    scaled = shortest_digits(size, &power)
    return put_decimal(out, scaled, power)


cdef wide POWERS[GREATEST_POWER - LEAST_POWER + 1]  # Each has its first 128 bits, rounded up.


cdef int fill_powers() except -1:
    cdef object ten_to_the = 1, one = 1
    cdef int power
    for power in range(GREATEST_POWER + 1):
        bits = ten_to_the.bit_length()
        set_power(power, -(-(ten_to_the << 128) >> bits))
        if 0 < power <= -LEAST_POWER:
            set_power(-power, (one << 127 + bits) // ten_to_the + 1)
        ten_to_the *= 10


cdef int set_power(int power, object bits) except -1:
    cdef uint64_t high = bits >> 64, low = bits & 0xFFFFFFFFFFFFFFFF
    POWERS[power - LEAST_POWER] = <wide>high << 64 | low


fill_powers()


cdef inline int top_bit_of_power(int power) noexcept nogil:
    """Returns log2(10**power), rounded down."""
    return power * 1741647 >> 19


cdef inline wide times_power(uint64_t factor, int power) noexcept nogil:
    """Returns the upper 128 of the product's 192 bits."""
    cdef wide bits = POWERS[power - LEAST_POWER]
    return (bits >> 64) * factor + (<wide><uint64_t>bits * factor >> 64)


cdef inline uint64_t marked_product(uint64_t factor, int power) noexcept nogil:
    """The lowest bit notes a fraction, so a comparison with an even number is exact."""
    cdef wide product = times_power(factor, power)
    return <uint64_t>(product >> 64) | (<uint64_t>product > 1)


cdef uint64_t shortest_digits(double size, int* power) noexcept nogil:
    """Follows Schubfach (Giulietti, 2020), and gives the digits of Python's `repr` without the GIL.

    The number is scaled so that what reads back as it holds an integer, and at most one multiple of ten.
    """
    cdef uint64_t bits
    memcpy(&bits, &size, 8)
    cdef int stored_exponent = bits >> 52, exponent = max(stored_exponent, 1) - 1075
    cdef uint64_t mantissa = bits & ((1ULL << 52) - 1) | <uint64_t>(stored_exponent > 0) << 52
    cdef int is_lopsided = mantissa == 1ULL << 52 and stored_exponent > 1  # The next lower double is nearer.
    power[0] = exponent * 1262611 - is_lopsided * 524031 >> 22  # This is log10 of that range's width.
    cdef int shift = exponent + top_bit_of_power(-power[0]) + 1
    # These three count quarters. The ends of the range belong to an even mantissa.
    cdef uint64_t middle = marked_product(4 * mantissa << shift, -power[0])
    cdef uint64_t least = marked_product(4 * mantissa - 2 + is_lopsided << shift, -power[0]) + mantissa % 2
    cdef uint64_t most = marked_product(4 * mantissa + 2 << shift, -power[0]) - mantissa % 2
    cdef uint64_t below = middle // 4, round_number = most // 40 * 10
    if below >= 10 and 4 * round_number >= least:
        return round_number
    if 4 * below < least or 4 * below + 4 > most:
        return below + (4 * below < least)
    return below + (middle + below % 2 > 4 * below + 2)


cdef int put_decimal(Buffer out, uint64_t digits, int power) except -1 nogil:
    """Lays the number out as `repr` does, but with no ".0" after an integer."""
    cdef uint8_t text[48]
    cdef uint8_t* end = text + 24
    while digits % 10 == 0:
        digits, power = digits // 10, power + 1
    memset(text, b"0", 48)
    cdef uint8_t* start = digits_before(end, digits)
    cdef int exponent = end - start - 1 + power
    cdef bint is_plain = -4 <= exponent < 16
    cdef uint8_t* point = end + power if is_plain else start + 1
    start = min(start, point - 1)
    put(out, start, point - start)
    if point < end:
        put_byte(out, b".")
        put(out, point, end - point)
    if is_plain:
        return 0
    put_literal(out, "e-" if exponent < 0 else "e+")
    if -10 < exponent < 0:
        put_byte(out, b"0")
    return put_unsigned(out, max(exponent, -exponent))


cdef int parse_double(const uint8_t* data, size_t size, double* number) except -1 nogil:
    """Reads all that servers usually write without the GIL, for which threads would queue."""
    cdef bint negative = size > 0 and data[0] == b"-"
    if not parse_unsigned_double(data + negative, data + size, number):
        return parse_by_python(data, size, number)
    number[0] = -number[0] if negative else number[0]
    return 0


cdef inline bint parse_unsigned_double(const uint8_t* at, const uint8_t* end, double* number) noexcept nogil:
    cdef const uint8_t* start = at
    cdef uint64_t mantissa = 0, scale = 1
    cdef Py_ssize_t i
    cdef int power = 0, has_point = False, exponent = 0
    if end - at == 3 and memcmp(at, b"inf", 3) == 0:
        number[0] = INFINITY
        return True
    if end - at > LONGEST_DOUBLE:
        return False
    while at < end:
        if 48 <= at[0] <= 57 and mantissa < 1000000000000000000ULL:
            mantissa, power = mantissa * 10 + (at[0] - 48), power - has_point
            scale *= 1 + 9 * has_point
        elif at[0] == b"." and not has_point:
            has_point = True
        else:
            break
        at += 1
    if at - start == has_point:
        return False
    if at == end and at - start <= EXACT_DIGITS:
        number[0] = <double>mantissa / scale
        return True
    if at < end:
        if not (3 <= end - at <= 5 and at[0] == b"e" and at[1] in b"+-"):
            return False
        for i in range(2, end - at):
            if not 48 <= at[i] <= 57:
                return False
            exponent = exponent * 10 + (at[i] - 48)
        power += -exponent if at[1] == b"-" else exponent
    return mantissa and LEAST_POWER <= power <= GREATEST_POWER and round_decimal(mantissa, power, number)


cdef bint round_decimal(uint64_t mantissa, int power, double* number) noexcept nogil:
    """Returns False if the error of the product could decide how it is rounded."""
    cdef int shift = leading_zeros(mantissa)
    cdef wide product = times_power(mantissa << shift, power)
    cdef double rounded = <double>(product + 2)
    number[0] = ldexp(rounded, top_bit_of_power(power) - 63 - shift)
    return rounded == <double>(product - 2)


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
