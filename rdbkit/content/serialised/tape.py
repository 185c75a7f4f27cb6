"""Reads bytes from left to right, for the readers of serialisations."""

from typing import TypeAlias

Atom: TypeAlias = bytes | int

MAX_ITEMS = 4_000_000


class TooManyItems(Exception):
    """Going on would take too much time or memory."""


class NotThisFormat(ValueError):
    """The bytes do not follow the grammar."""


class Tape:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at
        self._codes_left = (
            2 * MAX_ITEMS
        )  # In a pickle, most items are followed by a code that remembers them.

    @property
    def has_ended(self) -> bool:
        return self.at == len(self.data)

    def peek(self) -> int:
        if self.at >= len(self.data):
            raise NotThisFormat
        return self.data[self.at]

    def byte(self) -> int:
        code = self.peek()
        self.at += 1
        self.count_code()
        return code

    def count_code(self) -> None:
        self._codes_left -= 1
        if self._codes_left < 0:
            raise TooManyItems

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.at:
            raise NotThisFormat
        self.at += count
        return self.data[self.at - count : self.at]

    def little(self, width: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.take(width), "little", signed=signed)

    def big(self, width: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.take(width), "big", signed=signed)

    def line(self) -> bytes:
        return self.take(self.data.find(b"\n", self.at) + 1 - self.at or -1)[:-1]

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.at)
