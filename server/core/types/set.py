from collections.abc import Iterable
from typing import Self

from server.core.algorithms._numbers import parse_integer
from server.core.algorithms._table import Table
from server.core.types.base import STRING_OVERHEAD, Collection
from server.core.types.members import COMPACT_ITEM_BYTES, Mapping

_COMPACT_INTEGERS = 512
_COMPACT_MEMBERS = 128
_EMPTY_WEIGHT = 240
_MEMBER_WEIGHT = STRING_OVERHEAD + 30


class Set(Collection):
    __slots__ = ("_is_intset", "members", "weight")

    type_name = b"set"

    def __init__(self) -> None:
        self.members: Mapping[bool] = {}
        self.weight = _EMPTY_WEIGHT
        self._is_intset = True

    @classmethod
    def from_value(cls, value: Iterable[bytes]) -> Self:
        made = cls()
        for member in value:
            made.add(member)
        return made

    def to_value(self) -> set[bytes]:
        return set(self.members)

    def copy(self) -> Self:
        return self.from_value(self.members)

    def encoding(self) -> bytes:
        return b"intset" if self._is_intset else b"listpack" if type(self.members) is dict else b"hashtable"

    def is_gone(self) -> bool:
        return not self.members

    def in_order(self) -> list[bytes]:
        """Clients have come to rely on a small set of integers being sorted."""
        return sorted(self.members, key=int) if self._is_intset else list(self.members)

    def add(self, member: bytes) -> bool:
        if member in self.members:
            return False
        if self._is_intset and parse_integer(member) is None:
            self.members, self._is_intset = dict.fromkeys(self.in_order(), True), False
        members = self.members
        members[member] = True
        self.weight += len(member) + _MEMBER_WEIGHT
        limit = _COMPACT_INTEGERS if self._is_intset else _COMPACT_MEMBERS
        if type(members) is dict and (len(members) > limit or len(member) > COMPACT_ITEM_BYTES):
            self.members, self._is_intset = Table(members.items()), False
        return True

    def remove(self, member: bytes) -> bool:
        if was_there := self.members.pop(member, False):
            self.weight -= len(member) + _MEMBER_WEIGHT
        return was_there
