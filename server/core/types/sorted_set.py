import math
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Self, TypeAlias

from rdbkit import values
from server.core.types._mapping import ScoreMap
from server.core.types.base import Collection

Entry: TypeAlias = tuple[float, bytes]

_WALK_STEP = 64


class SortedSet(ScoreMap, Collection):
    __slots__ = ()

    type_name = b"zset"

    @classmethod
    def of(cls, scores: dict[bytes, float]) -> Self:
        made = cls()
        made.expect(len(scores), max(map(len, scores), default=0))
        made._set_all(scores.items())
        return made

    @classmethod
    def from_value(cls, value: values.SortedSet) -> Self:
        return cls.of(value.scores)

    def extend(self, part: values.SortedSet) -> None:
        self._set_all(part.scores.items())

    def _set_all(self, scores: Iterable[tuple[bytes, float]]) -> None:
        for member, score in scores:
            self.set(member, score)

    def to_value(self) -> values.SortedSet:
        return values.SortedSet({member: score for score, member in self._all()})

    def copy(self) -> Self:
        made = type(self)()
        made.expect(0 if self.is_compact else sys.maxsize)
        made._set_all(self.items())
        return made

    def encoding(self) -> bytes:
        return b"listpack" if self.is_compact else b"skiplist"

    def in_order(self) -> list[bytes]:
        return [member for _, member in self._all()]

    def _all(self) -> Iterator[Entry]:
        return self.walk(range(len(self)))

    def remove_ranks(self, ranks: range) -> list[Entry]:
        removed = self.entries(ranks)
        for _, member in removed:
            self.remove(member)
        return removed

    def entries(self, ranks: range) -> list[Entry]:
        """`ranks` has a step of 1 or -1."""
        if not ranks:
            return []
        if ranks.step > 0:
            return self.between(ranks.start, ranks.stop)
        return self.between(ranks.stop + 1, ranks.start + 1)[::-1]

    def walk(self, ranks: range) -> Iterator[Entry]:
        """Lazily yields the entries in ascending order."""
        for start in ranks[::_WALK_STEP]:
            yield from self.between(start, min(start + _WALK_STEP, ranks.stop))

    def rank(self, member: bytes) -> int:
        return self.count_lower(self[member], member)

    def count_below(self, score: float, or_equal: bool = False) -> int:
        if or_equal and score == math.inf:
            return len(self)
        return self.count_lower(math.nextafter(score, math.inf) if or_equal else score, b"")

    def count_before(self, member: bytes) -> int:
        """The result is meaningful only if the set's order is also the order of its names."""
        if (lowest := self._entry_at(0)[0]) == self._entry_at(len(self) - 1)[0]:
            return self.count_lower(lowest, member)
        return bisect_left(range(len(self)), member, key=lambda rank: self._entry_at(rank)[1])

    def _entry_at(self, rank: int) -> Entry:
        return self.between(rank, rank + 1)[0]
