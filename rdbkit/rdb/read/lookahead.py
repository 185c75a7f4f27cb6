"""Lets a second reader see a stream's bytes before the first one reads them."""

from collections import deque

from rdbkit.io.inputs import Input
from rdbkit.kernels._buffer import unfilled

READ_BYTES = 256 << 10


class Lookahead:
    """The first reader meets the same bytes, end and errors, however far the second has looked."""

    def __init__(self, source: Input) -> None:
        self._source, self._pieces = source, deque[memoryview]()
        self._failure: Exception | None = None
        self._has_seen_end = False
        self.has_caught_up = False  # The latest read took all that a server had sent so far.
        self._knows_tail = source.size is not None or bool(source.tail())

    def readinto(self, buffer: memoryview) -> int:
        if not self._pieces:
            if self._source.size is not None and self._failure is None:
                return self._source.readinto(buffer)
            self.look(b"", 1)
        if self._pieces:
            piece = self.take(len(buffer))
            buffer[: len(piece)] = piece
            return len(piece)
        if self._failure is not None:
            raise self._failure
        self._knows_tail = True
        return 0

    def take(self, most: int) -> memoryview:
        """Gives the first reader some of the bytes that were seen, without copying them."""
        piece = self._pieces.popleft()
        if len(piece) > most:
            self._pieces.appendleft(piece[most:])
        return piece[:most]

    def tail(self) -> bytes:
        """Returns the source's tail, if the first reader alone would have found it."""
        return self._source.tail() if self._knows_tail else b""

    def seen(self) -> bytes:
        """Returns the bytes that only the second reader has seen."""
        return b"".join(self._pieces)

    def look(self, before: bytes, size: int) -> bytearray:
        """Returns `before` and the next `size` bytes or a few more, or all that can be read."""
        block = unfilled(len(before) + size + READ_BYTES)
        block[: (filled := len(before))] = before
        while filled < len(before) + size and (count := self._read_into(block, filled)):
            filled += count
        del block[filled:]
        if filled > len(before):
            self._pieces.append(memoryview(block)[len(before) :])
        return block

    def _read_into(self, block: bytearray, start: int) -> int:
        """Every read asks for the same amount, since that decides where a decompressor reports damage."""
        if self._failure is None and not self._has_seen_end:
            try:
                with memoryview(block)[start : start + READ_BYTES] as space:
                    count = self._source.readinto(space)
            except Exception as error:
                self._failure = error
            else:
                self._has_seen_end = not count
                self.has_caught_up = self._source.size is None and count < READ_BYTES
                return count
        return 0
