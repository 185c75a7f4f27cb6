"""How many different elements a HyperLogLog has seen.

This is the improved estimator of Ertl, "New cardinality estimation algorithms for HyperLogLog sketches"
(2017). The estimate is stored in the value, so the order of the floating-point operations matters.
"""

import math

from server.core.algorithms._registers import histogram

REGISTERS = 1 << 14

_HIGHEST_RANK = 51
_LARGEST_COUNT = (1 << 63) - 1
_ALPHA = 0.7213475204444817  # This is 1 / (2 ln 2).


def estimate(ranks: bytearray) -> int:
    counts = histogram(ranks)
    total = REGISTERS * _tau(1 - counts[_HIGHEST_RANK] / REGISTERS)
    for count in reversed(counts[1:_HIGHEST_RANK]):
        total = (total + count) / 2
    total += REGISTERS * _sigma(counts[0] / REGISTERS)
    if not total:
        return _LARGEST_COUNT
    fraction, whole = math.modf(_ALPHA * REGISTERS * REGISTERS / total)
    return min(int(whole) + 1 if fraction >= 0.5 else int(whole), _LARGEST_COUNT)


def _sigma(x: float) -> float:
    if x == 1:
        return math.inf
    total, previous, weight = x, math.nan, 1.0
    while total != previous:
        x *= x
        previous, total = total, total + x * weight
        weight *= 2
    return total


def _tau(x: float) -> float:
    if x in (0, 1):
        return 0
    total, previous, weight = 1 - x, math.nan, 1.0
    while total != previous:
        x = math.sqrt(x)
        weight /= 2
        previous, total = total, total - (1 - x) * (1 - x) * weight
    return total / 3
