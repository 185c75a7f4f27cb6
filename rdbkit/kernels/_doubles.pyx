"""Formats doubles as Redis 7.2 and later do.

Servers get their digits from Grisu2 (Loitsch, 2010), which always reads back as the same double but is not
always the shortest text. Python's `repr` would therefore sometimes give other bytes.
"""

from libc.math cimport fabs, floor, frexp, isfinite, ldexp, signbit
from libc.stdint cimport int64_t, uint64_t


cdef extern from *:
    ctypedef unsigned long long wide "__uint128_t"
    int leading_zeros "__builtin_clzll"(uint64_t number)

cdef enum:
    POWERS = 87
    FIRST_POWER = -348
    POWER_STEP = 8

cdef double WHOLE_LIMIT = 2.0 ** 62
# Each power of ten is a rounded 64-bit fraction and a binary exponent, computed when it is first needed.
cdef uint64_t FRACTIONS[POWERS]
cdef int EXPONENTS[POWERS]


cdef inline bint is_whole(double number) noexcept:
    return fabs(number) <= WHOLE_LIMIT and floor(number) == number


def score_text(double number, bint whole_as_integer=True):
    if not isfinite(number):
        return repr(number).encode()
    if number == 0:
        return b"-0" if signbit(number) else b"0"
    if whole_as_integer and is_whole(number):
        return b"%d" % <int64_t>number
    cdef int power = 0
    digits = b"%d" % grisu2(fabs(number), &power)
    return b"-" + laid_out(digits, power) if number < 0 else laid_out(digits, power)


def array_text(double number):
    """Returns the text of an array element that is stored as a double."""
    return score_text(number) + (b".0" if is_whole(number) else b"")


cdef bytes laid_out(bytes digits, int power):
    cdef int exponent = power + len(digits) - 1
    if power >= 0 and abs(exponent) < len(digits) + 7:
        return digits + b"0" * power
    if power < 0 and (power > -7 or abs(exponent) < 4):
        digits = digits.rjust(1 - power, b"0")
        return digits[:power] + b"." + digits[power:]
    return digits[:1] + (b"." if len(digits) > 1 else b"") + digits[1:] + b"e%+d" % exponent


cdef int exponent_of_power(int index) except? -1:
    cdef object power = FIRST_POWER + POWER_STEP * index, one = 1, ten = 10
    if not FRACTIONS[index]:
        exact = (ten**power << 1300) if power >= 0 else (one << 1300) // ten**-power
        shift = exact.bit_length() - 64
        FRACTIONS[index], EXPONENTS[index] = ((exact >> shift - 1) + 1) >> 1, shift - 1300
    return EXPONENTS[index]


cdef inline wide scaled(uint64_t number, int index) noexcept:
    return (<wide>number * FRACTIONS[index] + (1ULL << 63)) >> 64


cdef uint64_t grisu2(double number, int* power) except? 0:
    """Returns the digits, and sets `power` to the power of ten that they are multiplied by."""
    cdef int exponent
    frexp(number, &exponent)
    exponent = max(exponent - 53, -1074)
    cdef uint64_t quarters = 4 * <uint64_t>ldexp(number, -exponent)
    cdef int shift = leading_zeros(quarters + 2)
    exponent -= shift + 2

    cdef int index = (<int>(-(exponent + 87) * 0.30102999566398114) - FIRST_POWER) // POWER_STEP
    while not -60 <= exponent + exponent_of_power(index) + 64 <= -32:
        index += 1 if exponent + EXPONENTS[index] + 64 < -60 else -1
    cdef wide upper = scaled((quarters + 2) << shift, index) - 1
    cdef wide slack = upper - (scaled((quarters - (1 if quarters == 1ULL << 54 else 2)) << shift, index) + 1)
    cdef wide distance = upper - scaled(quarters << shift, index)

    # Take digits from the upper bound until what is left fits in the slack.
    cdef wide unit = <wide>1000000000 << -(exponent + EXPONENTS[index] + 64)
    cdef int place = 9
    while upper % unit + (place < 0) > slack:
        place -= 1
        if place >= 0:
            unit //= 10
        else:
            upper, slack, distance = upper * 10, slack * 10, distance * 10
    cdef uint64_t digits = upper // unit
    cdef wide rest = upper % unit
    while rest < distance and slack - rest >= unit and 2 * (distance - rest) > unit:
        digits, rest = digits - 1, rest + unit
    power[0] = place - (FIRST_POWER + POWER_STEP * index)
    return digits
