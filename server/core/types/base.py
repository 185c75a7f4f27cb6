"""Defines what the keyspace needs from every value that is not a string."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self, TypeAlias

from rdbkit.values import Value

STRING_OVERHEAD = 41  # This is a bytes object's header, plus its average rounding.


class Collection(ABC):
    """`weight` estimates the collection's memory in bytes. Each change updates it in O(1)."""

    __slots__ = ()

    type_name: ClassVar[bytes]  # TYPE returns this name.
    weight: int

    @classmethod
    @abstractmethod
    def from_value(cls, value: Any) -> Self:
        """Copies rdbkit's value of the same type. The two share nothing that can change."""

    @abstractmethod
    def to_value(self) -> Value: ...

    @abstractmethod
    def encoding(self) -> bytes:
        """Returns what OBJECT ENCODING would say in a Redis with default settings."""

    @abstractmethod
    def is_gone(self) -> bool:
        """Returns whether the collection is empty, and of a type whose empty keys are deleted."""

    def copy(self) -> Self:
        return self.from_value(self.to_value())


Stored: TypeAlias = bytes | bytearray | Collection
