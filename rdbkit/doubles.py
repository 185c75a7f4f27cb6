"""Doubles as Redis 7.2 and later print them.

Servers get their digits from Grisu2 (Loitsch, 2010), which always reads back as the same double but
is not always the shortest text, so Python's `repr` would now and then give other bytes.
"""

import math
from functools import cache

_WHOLE_LIMIT = 1 << 62
_HIDDEN_BIT = 1 << 52


def score_text(number: float) -> bytes:
    if not math.isfinite(number):
        return repr(number).encode()
    if number == 0:
        return b"-0" if math.copysign(1, number) < 0 else b"0"
    if number.is_integer() and abs(number) <= _WHOLE_LIMIT:
        return b"%d" % number
    return ("-" * (number < 0) + _laid_out(*_grisu2(abs(number)))).encode()


def array_text(number: float) -> bytes:
    """The string that an array element stored as a double stands for."""
    return score_text(number) + (b".0" if number.is_integer() and abs(number) <= _WHOLE_LIMIT else b"")


def _laid_out(digits: str, power: int) -> str:
    exponent = power + len(digits) - 1
    if power >= 0 and abs(exponent) < len(digits) + 7:
        return digits + "0" * power
    if power < 0 and (power > -7 or abs(exponent) < 4):
        digits = digits.rjust(1 - power, "0")
        return f"{digits[:power]}.{digits[power:]}"
    return f"{digits[0]}{'.' * (len(digits) > 1)}{digits[1:]}e{exponent:+d}"


@cache
def _power_of_ten(power: int) -> tuple[int, int]:
    """As a rounded 64-bit fraction and a binary exponent."""
    exact = (10**power << 1300) if power >= 0 else (1 << 1300) // 10**-power
    shift = exact.bit_length() - 64
    return ((exact >> shift - 1) + 1) >> 1, shift - 1300


def _grisu2(number: float) -> tuple[str, int]:
    """Digits, and the power of ten that they are multiplied by."""
    exponent = max(math.frexp(number)[1] - 53, -1074)
    fraction = int(math.ldexp(number, -exponent))
    shift = 64 - (4 * fraction + 2).bit_length()
    exponent -= shift + 2

    power = -348 + 8 * int((int(-(exponent + 87) * 0.30102999566398114) + 348) / 8)
    while not -60 <= (scaled_exponent := exponent + _power_of_ten(power)[1] + 64) <= -32:
        power += 8 if scaled_exponent < -60 else -8

    def scaled(quarters: int) -> int:
        return ((quarters << shift) * _power_of_ten(power)[0] + (1 << 63)) >> 64

    upper = scaled(4 * fraction + 2) - 1
    slack = upper - (scaled(4 * fraction - (1 if fraction == _HIDDEN_BIT else 2)) + 1)
    distance = upper - scaled(4 * fraction)

    # Take digits from the upper bound until what is left fits in the slack.
    unit, place = 10**9 << -scaled_exponent, 9
    while upper % unit > slack - (place < 0):
        place -= 1
        if place >= 0:
            unit //= 10
        else:
            upper, slack, distance = upper * 10, slack * 10, distance * 10
    digits, rest = divmod(upper, unit)
    while rest < distance and slack - rest >= unit and distance - rest > rest + unit - distance:
        digits, rest = digits - 1, rest + unit
    return str(digits), place - power
