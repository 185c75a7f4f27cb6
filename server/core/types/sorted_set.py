import math
from bisect import bisect_left
from collections.abc import Iterator
from operator import itemgetter
from typing import Self, TypeAlias

from rdbkit import values
from server.core.algorithms._table import Table
from server.core.types._order import Order
from server.core.types.base import STRING_OVERHEAD, Collection
from server.core.types.members import COMPACT_ITEM_BYTES, Mapping

Entry: TypeAlias = tuple[float, bytes]

_COMPACT_MEMBERS = 128
_EMPTY_WEIGHT = 420
_MEMBER_WEIGHT = STRING_OVERHEAD + 74
_WALK_STEP = 64


class SortedSet(Collection):
    """Ranks count from 0, in ascending order. A compact set stores -0 as 0, as a listpack does."""

    __slots__ = ("_order", "scores", "weight")

    type_name = b"zset"

    def __init__(self) -> None:
        self.scores: Mapping[float] = {}
        self.weight = _EMPTY_WEIGHT
        self._order = Order()

    @classmethod
    def of(cls, scores: dict[bytes, float]) -> Self:
        made = cls()
        if len(scores) > _COMPACT_MEMBERS or any(len(member) > COMPACT_ITEM_BYTES for member in scores):
            made.scores = Table(scores.items())
        else:
            made.scores = scores = {member: score + 0.0 for member, score in scores.items()}
        made._order = Order(zip(scores.values(), scores, strict=True))
        made.weight += sum(map(len, scores)) + len(scores) * _MEMBER_WEIGHT
        return made

    @classmethod
    def from_value(cls, value: values.SortedSet) -> Self:
        return cls.of(value.scores)

    def to_value(self) -> values.SortedSet:
        return values.SortedSet({member: score for score, member in self._all()})

    def copy(self) -> Self:
        made = type(self)()
        made.scores = dict(self.scores) if isinstance(self.scores, dict) else Table(self.scores.items())
        made._order, made.weight = Order(self._all()), self.weight
        return made

    @property
    def is_compact(self) -> bool:
        return type(self.scores) is dict

    def encoding(self) -> bytes:
        return b"listpack" if self.is_compact else b"skiplist"

    def is_gone(self) -> bool:
        return not self.scores

    def in_order(self) -> list[bytes]:
        return [member for _, member in self._all()]

    def _all(self) -> Iterator[Entry]:
        return self.walk(range(len(self._order)))

    def expect(self, count: int, member: bytes = b"") -> None:
        """Leaves the compact encoding if `count` members, or this member, would not fit in it."""
        if self.is_compact and (count > _COMPACT_MEMBERS or len(member) > COMPACT_ITEM_BYTES):
            self.scores = Table(self.scores.items())

    def set(self, member: bytes, score: float) -> bool:
        """Returns whether the member is new."""
        self.move(member, old := self.scores.get(member), score)
        return old is None

    def move(self, member: bytes, old: float | None, score: float) -> None:
        """Works like `set`, for a caller that has already looked up the `old` score."""
        scores = self.scores
        if type(scores) is dict:
            self.expect(len(scores) + 1 if old is None else len(scores), member)
            scores = self.scores
            score = score + 0.0 if self.is_compact else score
        if old is None:
            self.weight += len(member) + _MEMBER_WEIGHT
        else:
            member = self._order.remove(old, member)  # The mapping shares this copy of the name.
        scores[member] = score
        self._order.add(score, member)

    def remove(self, member: bytes) -> bool:
        if (score := self.scores.pop(member, None)) is None:
            return False
        self._order.remove(score, member)
        self.weight -= len(member) + _MEMBER_WEIGHT
        return True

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
            return self._order.between(ranks.start, ranks.stop)
        return self._order.between(ranks.stop + 1, ranks.start + 1)[::-1]

    def walk(self, ranks: range) -> Iterator[Entry]:
        """Lazily yields the entries in ascending order."""
        for start in ranks[::_WALK_STEP]:
            yield from self._order.between(start, min(start + _WALK_STEP, ranks.stop))

    def rank(self, member: bytes) -> int:
        return self._order.rank(self.scores[member], member)

    def count_below(self, score: float, or_equal: bool = False) -> int:
        if or_equal and score == math.inf:
            return len(self._order)
        return self._order.rank(math.nextafter(score, math.inf) if or_equal else score, b"")

    def count_before(self, member: bytes) -> int:
        """The result is meaningful only if the set's order is also the order of its names."""
        order = self._order
        if order[0][0] == order[len(order) - 1][0]:
            return order.rank(order[0][0], member)
        return bisect_left(order, member, key=itemgetter(1))
