from typing import Self

from rdbkit.values import ModuleValue
from server.core.types.base import Collection

_EMPTY_WEIGHT = 200


class Opaque(Collection):
    """Holds a module's value, which is stored and saved but never parsed."""

    __slots__ = ("value", "weight")

    type_name = b"module"

    def __init__(self, value: ModuleValue) -> None:
        self.value = value
        self.weight = _EMPTY_WEIGHT + len(value.data)

    @classmethod
    def from_value(cls, value: ModuleValue) -> Self:
        return cls(value)

    def to_value(self) -> ModuleValue:
        return self.value

    def encoding(self) -> bytes:
        return b"raw"

    def is_gone(self) -> bool:
        return False
