"""Finds the damaged cells of a column, without a stored hash for each of them.

Check value y, from 1 on, is the sum of hash(cell i) / (y + i) modulo a prime. The stored values minus those
of a damaged column lie on a fraction whose denominator is zero at -i for each damaged cell i. Any 2n of the
values fix a fraction for n cells, so the two values in each packet locate as much as its parity can mend.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from operator import mul
from typing import TypeAlias

from xxhash import xxh3_64_intdigest

_Polynomial: TypeAlias = list[int]  # The lowest power comes first, and the highest is not zero.

_PRIME = (1 << 32) - 5


def cell_hash(cell: bytes) -> int:
    return xxh3_64_intdigest(cell) % _PRIME


def check_values(hashes: Sequence[int], row: int) -> tuple[int, ...]:
    """Returns the two values of that row of parity."""
    return tuple(sum(map(mul, hashes, _inverses(y, len(hashes)))) % _PRIME for y in _points(row))


def damaged_cells(hashes: Sequence[int], stored: Mapping[int, Sequence[int]]) -> list[int] | None:
    """`stored` has the check values of each sound row. Returns None if too many cells are damaged."""
    differences = {
        y: (was - now) % _PRIME
        for row, values in stored.items()
        for y, was, now in zip(_points(row), values, check_values(hashes, row), strict=True)
    }
    if not any(differences.values()):
        return []
    denominator = _denominator_through(differences)
    cells = [cell for cell in range(len(hashes)) if not _value(denominator, -cell)]
    return cells if 0 < len(cells) == len(denominator) - 1 else None


def _points(row: int) -> tuple[int, int]:
    return 2 * row + 1, 2 * row + 2


@cache
def _inverse(number: int) -> int:
    return pow(number, -1, _PRIME)


@cache
def _inverses(first: int, count: int) -> list[int]:
    return [*map(_inverse, range(first, first + count))]


def _denominator_through(values: Mapping[int, int]) -> _Polynomial:
    """Interpolates by Newton's method, and then runs Euclid's algorithm half way."""
    vanishing, through = [1], list[int]()
    for y, value in values.items():
        step = (_value(through, y) - value) * pow(_value(vanishing, y), -1, _PRIME)
        through = _minus(through, step, vanishing)
        vanishing = _minus([0, *vanishing], y, vanishing)
    (rest, factor), (next_rest, next_factor) = (vanishing, list[int]()), (through, [1])
    while len(next_rest) > len(values) // 2:
        while (shift := len(rest) - len(next_rest)) >= 0:
            times = rest[-1] * pow(next_rest[-1], -1, _PRIME)
            rest = _minus(rest, times, [0] * shift + next_rest)
            factor = _minus(factor, times, [0] * shift + next_factor)
        (rest, factor), (next_rest, next_factor) = (next_rest, next_factor), (rest, factor)
    return next_factor


def _minus(left: Iterable[int], times: int, right: Iterable[int]) -> _Polynomial:
    result = [(a - times * b) % _PRIME for a, b in zip_longest(left, right, fillvalue=0)]
    while result and not result[-1]:
        result.pop()
    return result


def _value(polynomial: _Polynomial, at: int) -> int:
    total = 0
    for coefficient in reversed(polynomial):
        total = (total * at + coefficient) % _PRIME
    return total
