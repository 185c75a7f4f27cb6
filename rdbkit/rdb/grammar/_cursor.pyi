from collections.abc import Callable
from typing import Protocol

MAX_STRING_BYTES: int

class _Readable(Protocol):
    def readinto(self, buffer: memoryview, /) -> int: ...

class Cursor:
    long_strings: list[int] | None  # Each item is the offset of a long string's data.
    @staticmethod
    def over_bytes(data: bytes) -> Cursor: ...
    @staticmethod
    def over_stream(
        stream: _Readable,
        *,
        size: int | None = None,
        offset: int = 0,
        crc_of: Callable[[memoryview, int], int] | None = None,
        window_bytes: int = ...,
    ) -> Cursor: ...
    @property
    def offset(self) -> int: ...
    def checksum(self) -> int: ...
    def seek(self, offset: int) -> None: ...
    def peek(self, count: int) -> bytes: ...
    def read_up_to(self, count: int) -> bytes: ...
