from typing import Self

from rdbkit.values import Array, ModuleValue
from server.core.types.base import Collection

_EMPTY_WEIGHT = 200
_ARRAY_ITEM_WEIGHT = 120


class Opaque(Collection):
    """A module's value or a Redis 8.8 array, which is kept and given back but never looked into."""

    __slots__ = ("value", "weight")

    type_name = b"module"

    def __init__(self, value: ModuleValue | Array) -> None:
        self.value = value
        self.weight = _EMPTY_WEIGHT
        if isinstance(value, Array):
            self.weight += sum(len(item) + _ARRAY_ITEM_WEIGHT for item in value.items.values())
        else:
            self.weight += len(value.data)

    @classmethod
    def from_value(cls, value: ModuleValue | Array) -> Self:
        return cls(value)

    def to_value(self) -> ModuleValue | Array:
        return self.value

    def encoding(self) -> bytes:
        return b"sliced-array" if isinstance(self.value, Array) else b"raw"

    def is_gone(self) -> bool:
        return False
