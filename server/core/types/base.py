"""What the keyspace needs of every value that is not a string."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self, TypeAlias

from rdbkit.values import Value

STRING_OVERHEAD = 41  # a bytes object's header, and its rounding on average


class Collection(ABC):
    """`weight` estimates the bytes of memory that it takes, and each change updates it in O(1)."""

    __slots__ = ()

    type_name: ClassVar[bytes]  # as TYPE answers
    weight: int
    soonest_deadline: int | None = None  # of its own parts

    @classmethod
    @abstractmethod
    def from_value(cls, value: Any) -> Self:
        """From rdbkit's value of the same type. It shares nothing that can change."""

    @abstractmethod
    def to_value(self) -> Value: ...

    @abstractmethod
    def encoding(self) -> bytes:
        """What OBJECT ENCODING would answer in a Redis with default settings."""

    @abstractmethod
    def is_gone(self) -> bool:
        """Whether it is empty, and of a type whose keys then cease to exist."""

    def copy(self) -> Self:
        return self.from_value(self.to_value())


Stored: TypeAlias = bytes | bytearray | Collection
