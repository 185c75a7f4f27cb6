"""Reads any part of a file, whether it is on a disk or in an object store."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence

from rdbkit.io.inputs import OnProgress
from rdbkit.io.relays import CHUNK_BYTES


class RandomAccess(ABC):
    size: int
    # If each read is slow to start, it pays to fetch this much with one `read_ranges`.
    batch_bytes = 0

    @abstractmethod
    def read(self, start: int, end: int) -> bytes:
        """Returns the part of the range that lies inside the file."""

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        return [self.read(start, end) for start, end in ranges]

    def chunks(self, start: int, end: int) -> Generator[bytes, None, None]:
        for offset in range(start, end, CHUNK_BYTES):
            yield self.read(offset, min(offset + CHUNK_BYTES, end))

    def whole(self, on_progress: OnProgress | None = None) -> Generator[bytes, None, None]:
        done = 0
        for chunk in self.chunks(0, self.size):
            yield chunk
            if on_progress is not None:
                on_progress(done := done + len(chunk), self.size)


class FileAccess(RandomAccess):
    """The caller keeps the descriptor open."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self.size = descriptor, os.fstat(descriptor).st_size

    def read(self, start: int, end: int) -> bytes:
        return os.pread(self._descriptor, max(min(end, self.size) - start, 0), start)
