from collections.abc import Iterable, Iterator
from typing import Self

from sortedcontainers import SortedDict

from rdbkit import values
from server.core.types.base import STRING_OVERHEAD, Collection

LAST_INDEX = (1 << 64) - 2

_EMPTY_WEIGHT = 1100
_ITEM_WEIGHT = STRING_OVERHEAD + 80


class Array(Collection):
    """An array is a sparse map from index to string. Its gaps cost no time or memory."""

    __slots__ = ("items", "next_index", "weight")

    type_name = b"array"

    def __init__(self) -> None:
        self.items: SortedDict[int, bytes] = SortedDict()
        self.next_index = 0  # ARINSERT writes here. It is past LAST_INDEX when no index is left.
        self.weight = _EMPTY_WEIGHT

    @classmethod
    def from_value(cls, value: values.Array) -> Self:
        made = cls()
        made.items.update(value.items)
        made.next_index = value.next_index
        made.weight += sum(map(len, value.items.values())) + _ITEM_WEIGHT * len(value.items)
        return made

    def to_value(self) -> values.Array:
        return values.Array({index: self.items[index] for index in self.items}, self.next_index)

    def encoding(self) -> bytes:
        return b"sliced-array"

    def is_gone(self) -> bool:
        return not self.items

    @property
    def length(self) -> int:
        """The length includes the gaps."""
        return self.items.peekitem()[0] + 1 if self.items else 0

    def set_all(self, items: Iterable[tuple[int, bytes]]) -> int:
        """Returns how many of the indexes were empty."""
        before = len(self.items)
        for index, item in items:
            old = self.items.get(index)
            self.items[index] = item
            self.weight += len(item) + (_ITEM_WEIGHT if old is None else -len(old))
        return len(self.items) - before

    def remove(self, index: int) -> bool:
        if (old := self.items.pop(index, None)) is not None:
            self.weight -= len(old) + _ITEM_WEIGHT
        return old is not None

    def between(self, start: int, end: int) -> Iterator[int]:
        """Yields the used indexes, including both ends. It goes downwards if `start` is higher."""
        return self.items.irange(min(start, end), max(start, end), reverse=start > end)

    def backwards_from(self, index: int) -> Iterator[bytes | None]:
        """Yields items for ever, wrapping from index 0 to the highest index. A gap gives None."""
        length = self.length
        while True:
            yield self.items.get(index)
            index = (index or length) - 1
