from collections.abc import Iterable
from typing import Self

from server.core.types._mapping import MemberSet
from server.core.types.base import Collection


class Set(MemberSet, Collection):
    __slots__ = ()

    type_name = b"set"

    @classmethod
    def from_value(cls, value: Iterable[bytes]) -> Self:
        (made := cls()).extend(value)
        return made

    def extend(self, part: Iterable[bytes]) -> None:
        for member in part:
            self.add(member)

    def to_value(self) -> set[bytes]:
        return set(self)

    def copy(self) -> Self:
        return self.from_value(self)

    def encoding(self) -> bytes:
        return b"intset" if self.is_intset else b"listpack" if self.is_compact else b"hashtable"

    def in_order(self) -> list[bytes]:
        return self.keys()
