"""Sorts part of a list with the quicksort of Bentley and McIlroy, "Engineering a sort function" (1993).

Redis uses this unstable sort for SORT with BY and LIMIT. Its exact exchanges decide which of several equal
items that command returns, or stores when an AOF is replayed.
"""

from operator import itemgetter
from typing import TypeAlias

Ranked: TypeAlias = tuple[int, bytes]  # Only the number is compared.

_FEWEST_TO_PARTITION = 7
_MOST_FOR_ONE_MEDIAN = 40


def sort_part(items: list[Ranked], wanted: range) -> None:
    """Puts the right items, in order, at the `wanted` positions."""
    # The depth is limited, because input made to defeat the choice of pivots would take quadratic time.
    pending = [(0, len(items), 4 * len(items).bit_length())]
    while pending:
        start, stop, depth_left = pending.pop()
        if stop <= wanted.start or start >= wanted.stop:
            continue
        if stop - start < _FEWEST_TO_PARTITION or not depth_left:
            items[start:stop] = sorted(items[start:stop], key=itemgetter(0))
        else:
            smaller, larger = _partition(items, start, stop)
            pending += [(start, start + smaller, depth_left - 1), (stop - larger, stop, depth_left - 1)]


def _partition(items: list[Ranked], start: int, stop: int) -> tuple[int, int]:
    """Returns how many items are smaller and larger than the pivot. Equal items end up in the middle."""
    _exchange(items, start, _pivot(items, start, stop))
    pivot = items[start][0]
    low = low_spare = start + 1  # Items equal to the pivot wait beyond the two spare places.
    high = high_spare = stop - 1
    while low <= high:
        if items[low][0] <= pivot:
            if items[low][0] == pivot:
                _exchange(items, low_spare, low)
                low_spare += 1
            low += 1
        elif items[high][0] >= pivot:
            if items[high][0] == pivot:
                _exchange(items, high, high_spare)
                high_spare -= 1
            high -= 1
        else:
            _exchange(items, low, high)
            low, high = low + 1, high - 1
    smaller, larger = low - low_spare, high_spare - high
    for first, end, count in (
        (start, low, min(low_spare - start, smaller)),
        (low, stop, min(stop - 1 - high_spare, larger)),
    ):
        for step in range(count):
            _exchange(items, first + step, end - count + step)
    return smaller, larger


def _pivot(items: list[Ranked], start: int, stop: int) -> int:
    count = stop - start
    first, middle, last = start, start + count // 2, stop - 1
    if count == _FEWEST_TO_PARTITION:
        return middle
    if count > _MOST_FOR_ONE_MEDIAN:
        gap = count // 8
        first, middle, last = (
            _median(items, at - gap, at, at + gap) for at in (first + gap, middle, last - gap)
        )
    return _median(items, first, middle, last)


def _median(items: list[Ranked], first: int, middle: int, last: int) -> int:
    a, b, c = items[first][0], items[middle][0], items[last][0]
    if a < b:
        return middle if b < c else last if a < c else first
    return middle if b > c else first if a < c else last


def _exchange(items: list[Ranked], one: int, other: int) -> None:
    items[one], items[other] = items[other], items[one]
