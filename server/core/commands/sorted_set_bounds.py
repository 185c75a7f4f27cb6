"""Parses the three kinds of range in a sorted set: by rank, by score and by name."""

import math
from abc import ABC, abstractmethod

from server.core.algorithms._numbers import parse_leading_float
from server.core.arguments import integer, span
from server.core.replies import ReplyError
from server.core.types.sorted_set import SortedSet


class Bounds(ABC):
    """The constructor takes the two ends as the client sent them, with the lower end first."""

    @abstractmethod
    def __init__(self, low: bytes, high: bytes) -> None: ...

    @abstractmethod
    def ranks(self, zset: SortedSet, reverse: bool = False, skip: int = 0) -> range:
        """Returns the ranks in reading order, without the first `skip`."""


def _directed(ranks: range, reverse: bool) -> range:
    return ranks[::-1] if reverse else ranks


class ByRank(Bounds):
    """In reverse, the ends count from the highest score. `skip` is ignored."""

    def __init__(self, low: bytes, high: bytes) -> None:
        self._first, self._last = integer(low), integer(high)

    def ranks(self, zset: SortedSet, reverse: bool = False, skip: int = 0) -> range:
        chosen = span(self._first, self._last, len(zset))
        return _directed(range(len(zset)), reverse)[chosen.start : chosen.stop]


class ByScore(Bounds):
    def __init__(self, low: bytes, high: bytes) -> None:
        self._low, self._excludes_low = self._end(low)
        self._high, self._excludes_high = self._end(high)

    @staticmethod
    def _end(text: bytes) -> tuple[float, bool]:
        score, is_whole = parse_leading_float(text.removeprefix(b"("))
        if not is_whole or math.isnan(score):
            raise ReplyError("min or max is not a float")
        return score, text.startswith(b"(")

    def ranks(self, zset: SortedSet, reverse: bool = False, skip: int = 0) -> range:
        start = zset.count_below(self._low, or_equal=self._excludes_low)
        stop = zset.count_below(self._high, or_equal=not self._excludes_high)
        return _directed(range(start, stop), reverse)[skip:]


class ByName(Bounds):
    """Each end is stored as the first name beyond it, or as None if there is no such name."""

    def __init__(self, low: bytes, high: bytes) -> None:
        self._start, self._stop = self._end(low, b"("), self._end(high, b"[")

    @staticmethod
    def _end(text: bytes, mark_for_successor: bytes) -> bytes | None:
        mark = text[:1]
        if mark in (b"(", b"["):
            return text[1:] + b"\0" if mark == mark_for_successor else text[1:]
        if mark in (b"+", b"-") and text[1:2] in (b"", b"\0"):
            return None if mark == b"+" else b""
        raise ReplyError("min or max not valid string range item")

    def ranks(self, zset: SortedSet, reverse: bool = False, skip: int = 0) -> range:
        if self._start is None:
            return range(0)
        if zset.is_compact:
            return self._walked(zset.in_order(), self._start, reverse, skip)
        stop = len(zset) if self._stop is None else zset.count_before(self._stop)
        return _directed(range(zset.count_before(self._start), stop), reverse)[skip:]

    def _walked(self, names: list[bytes], start: bytes, reverse: bool, skip: int) -> range:
        """If scores differ, the names are not sorted. A replay must still stop where Redis stopped."""
        high_enough = [name >= start for name in names]
        low_enough = [self._stop is None or name < self._stop for name in names]
        if not (high_enough[-1] and low_enough[0]):
            return range(0)
        has_begun, goes_on = (low_enough[::-1], high_enough[::-1]) if reverse else (high_enough, low_enough)
        first = has_begun.index(True)
        if not goes_on[first] or first + skip >= len(names):
            return range(0)
        return _directed(range(len(names)), reverse)[
            first + skip : [*goes_on, False].index(False, first + skip)
        ]
