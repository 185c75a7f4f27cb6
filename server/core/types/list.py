from collections.abc import Iterable
from typing import Self

from server.core.types._chunks import Chunks
from server.core.types.base import Collection

_COMPACT_BYTES = 8192
_FRAME_BYTES = 2


class List(Chunks, Collection):
    __slots__ = ()

    type_name = b"list"

    @classmethod
    def from_value(cls, value: Iterable[bytes]) -> Self:
        (made := cls()).extend(value)
        return made

    def extend(self, part: Iterable[bytes]) -> None:
        self.push(part, left=False)

    def to_value(self) -> list[bytes]:
        return self.between(range(len(self)))

    def encoding(self) -> bytes:
        return b"listpack" if self.text_bytes + _FRAME_BYTES * len(self) <= _COMPACT_BYTES else b"quicklist"
