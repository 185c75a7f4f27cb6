from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Self

from server.core.types.base import STRING_OVERHEAD, Collection

_EMPTY_WEIGHT = 820
_ITEM_WEIGHT = STRING_OVERHEAD + 8
_COMPACT_BYTES = 8192


class List(Collection):
    __slots__ = ("items", "weight")

    type_name = b"list"

    def __init__(self) -> None:
        self.items: deque[bytes] = deque()
        self.weight = _EMPTY_WEIGHT

    @classmethod
    def from_value(cls, value: Iterable[bytes]) -> Self:
        made = cls()
        made.push(list(value), left=False)
        return made

    def to_value(self) -> list[bytes]:
        return list(self.items)

    def encoding(self) -> bytes:
        packed_bytes = self.weight - _EMPTY_WEIGHT - len(self.items) * (_ITEM_WEIGHT - 2)
        return b"listpack" if packed_bytes <= _COMPACT_BYTES else b"quicklist"

    def is_gone(self) -> bool:
        return not self.items

    def push(self, items: "list[bytes] | tuple[bytes, ...]", *, left: bool) -> None:
        if left:
            self.items.extendleft(items)
        else:
            self.items.extend(items)
        size = len(items[0]) if len(items) == 1 else sum(map(len, items))
        self.weight += size + _ITEM_WEIGHT * len(items)

    def pop(self, count: int, *, left: bool) -> list[bytes]:
        take = self.items.popleft if left else self.items.pop
        taken = [take() for _ in range(min(count, len(self.items)))]
        self.weight -= sum(map(len, taken)) + _ITEM_WEIGHT * len(taken)
        return taken

    def insert(self, position: int, item: bytes) -> None:
        self.items.insert(position, item)
        self.weight += len(item) + _ITEM_WEIGHT

    def replace(self, position: int, item: bytes) -> None:
        self.weight += len(item) - len(self.items[position])
        self.items[position] = item

    def remove(self, item: bytes, limit: int, *, left: bool) -> int:
        """Stops after `limit` removals, without walking further. A `limit` of 0 means no limit."""
        take, kept, removed = self.items.popleft if left else self.items.pop, [], 0
        while self.items and not 0 < limit == removed:
            if (found := take()) == item:
                removed += 1
            else:
                kept.append(found)
        (self.items.extendleft if left else self.items.extend)(reversed(kept))
        self.weight -= removed * (len(item) + _ITEM_WEIGHT)
        return removed

    def between(self, positions: range) -> list[bytes]:
        """Rotates the deque, which takes the shorter way and is faster than iterating up to the start."""
        if not positions:
            return []
        self.items.rotate(-positions.start)
        try:
            return list(islice(self.items, len(positions)))
        finally:
            self.items.rotate(positions.start)
