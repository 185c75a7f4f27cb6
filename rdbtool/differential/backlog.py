"""Holds the bytes of an RDB until it is known whether their keys have changed."""

from collections import deque
from collections.abc import Callable, Iterator

from rdbkit.kernels._buffer import Spilled, chunks_of

_HELD_BYTES = 40 << 20  # Only a single huge value gets past this, and goes to a temporary file.


class Backlog:
    """`start` and `end` are offsets in the RDB."""

    def __init__(self) -> None:
        self.start = self.end = 0
        self._parts = deque[bytes | Spilled]()
        self._reading: Iterator[bytes] = iter(())
        self._chunk, self._used = b"", 0

    def append(self, data: bytes | memoryview) -> None:
        self.end += len(data)
        if self.end - self.start <= _HELD_BYTES:
            self._parts.append(bytes(data))
            return
        if not (self._parts and isinstance(last := self._parts[-1], Spilled)):
            self._parts.append(last := Spilled())
        last.append(data)

    def release(self, until: int, write: Callable[[bytes], object] | None) -> None:
        """Gives the bytes before that offset to `write`, or drops them."""
        while (wanted := until - self.start) > 0:
            if not (left := len(self._chunk) - self._used):
                self._chunk, self._used = self._next_chunk(), 0
                continue
            count = wanted if wanted < left else left
            if write is not None:
                write(self._chunk[self._used : self._used + count])
            self._used += count
            self.start += count

    def _next_chunk(self) -> bytes:
        while (chunk := next(self._reading, None)) is None:
            self._reading = iter(chunks_of(self._parts.popleft()))
        return chunk
