"""Reads byte ranges of a plain file, and joins them into a new input without copying."""

import io
import weakref
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import TypeAlias

from rdbkit.errors import Truncated
from rdbkit.io.inputs import Input, Section
from rdbkit.kernels.crc64 import crc64
from rdbkit.scratch import read_into

Slice: TypeAlias = bytes | range  # A slice is either new bytes or a range of the source.

_BLOCK_BYTES = 1 << 20
_COPIED_BYTES = 128 << 10  # A block of this size stays in the processor's cache from its read to its write.


def read_range(source: Input, start: int, end: int) -> bytes:
    """Returns the part of the range that lies inside the file."""
    start = max(start, 0)
    return io.BufferedReader(source.section(start), 1).read(max(end - start, 0))


def blocks(source: Input, start: int, end: int, overlap: int = 0) -> Iterator[tuple[int, bytes]]:
    for offset in range(start, end, _BLOCK_BYTES):
        yield offset, read_range(source, offset, min(offset + _BLOCK_BYTES + overlap, end))


def find_all(source: Input, wanted: bytes, start: int, end: int) -> Iterator[int]:
    for offset, block in blocks(source, start, end, len(wanted) - 1):
        at = -1
        while (at := block.find(wanted, at + 1)) >= 0:
            yield offset + at


def crc_of(source: Input, start: int, end: int) -> int:
    crc = 0
    for _, block in blocks(source, start, end):
        crc = crc64(block, crc)
    return crc


def copy_range(source: Input, start: int, end: int, write: Callable[[memoryview], object]) -> None:
    """`write` must be done with each block when it returns."""
    copy_next(source.section(start, with_progress=True), end - start, write, source.name)


def copy_next(stream: io.RawIOBase, size: int, write: Callable[[memoryview], object], name: str) -> None:
    buffer = memoryview(bytearray(min(size, _COPIED_BYTES)))
    while size:
        if not (count := stream.readinto(buffer[:size])):
            raise Truncated("the file shrank while it was being copied", path=name)
        write(buffer[:count])
        size -= count


def start_of_zeros(source: Input, start: int, end: int) -> int:
    """Returns the start of the run of zero bytes that ends at `end`."""
    while end > start:
        offset = max(end - _BLOCK_BYTES, start)
        if kept := len(read_range(source, offset, end).rstrip(b"\0")):
            return offset + kept
        end = offset
    return start


class Spliced(Input):
    size: int

    def __init__(self, source: Input, slices: Iterable[Slice]) -> None:
        """`self.slices` always refer to the original file, and neighbouring ranges are merged."""
        self._source: Input = source._source if isinstance(source, Spliced) else source
        self.slices: list[Slice] = []
        for part in filter(None, source._resolved(slices) if isinstance(source, Spliced) else slices):
            last = self.slices[-1] if self.slices else None
            if isinstance(last, range) and isinstance(part, range) and last.stop == part.start:
                self.slices[-1] = range(last.start, part.stop)
            else:
                self.slices.append(part)
        self._starts = [0, *accumulate(map(len, self.slices))]
        super().__init__(io.BufferedReader(self.section(0), 1), source.name, source.on_progress)
        self.compression, self.has_frame_checksum = source.compression, self._source.has_frame_checksum

    def section(self, offset: int, *, with_progress: bool = False) -> Section:
        return Section(partial(self._read_at, with_progress), offset)

    def reopened(self, offset: int = 0) -> "Spliced":
        return Spliced(self._source, self._within(offset) if offset else self.slices)

    def size_now(self) -> int:
        return self.size

    def patched(self, offset: int, data: bytes) -> "Spliced":
        slices = [*self._within(0, offset), data, *self._within(offset + len(data))]
        return Spliced(self._source, slices)

    def after(self, first: "Spliced") -> "Spliced":
        """Returns `first` followed by this input. Both must be spliced from the same file."""
        return Spliced(self._source, [*first.slices, *self.slices])

    def _resolved(self, slices: Iterable[Slice]) -> Iterator[Slice]:
        for each in slices:
            yield from self._within(each.start, each.stop) if isinstance(each, range) else [each]

    def _within(self, start: int, end: int | None = None) -> Iterator[Slice]:
        first, stop = (
            bisect_right(self._starts, start) - 1,
            None if end is None else bisect_right(self._starts, end),
        )
        for at, each in zip(self._starts[first:stop], self.slices[first:stop], strict=False):
            yield each[max(start - at, 0) : None if end is None else max(end - at, 0)]

    def _extent(self) -> tuple[int, int]:
        return 0, self._starts[-1]

    def _read_at(self, with_progress: bool, buffer: memoryview, offset: int) -> int:
        if (number := bisect_right(self._starts, offset) - 1) == len(self.slices):
            return 0
        skipped = offset - self._starts[number]
        part = self.slices[number][skipped : skipped + len(buffer)]
        if isinstance(part, range):
            return self._source.section(part.start, with_progress=with_progress).readinto(buffer[: len(part)])
        buffer[: len(part)] = part
        return len(part)


class Fragment(Input):
    """Holds the end of a file, from `origin` on. It can be read only through `section`."""

    size: int

    def __init__(self, name: str, origin: int, size: int) -> None:
        super().__init__(io.BytesIO(), name)
        self.origin, self.size = origin, size

    def section(self, offset: int, *, with_progress: bool = False) -> Section:
        return Section(self._read_at, max(offset, self.origin))

    def size_now(self) -> int:
        return self.size

    def _read_head(self) -> bytes:
        return b""

    @abstractmethod
    def _read_at(self, buffer: memoryview, offset: int) -> int: ...


class InMemory(Fragment):
    def __init__(self, data: bytes, name: str, *, origin: int = 0) -> None:
        super().__init__(name, origin, origin + len(data))
        self._data = memoryview(data)

    def _read_at(self, buffer: memoryview, offset: int) -> int:
        part = self._data[offset - self.origin :][: len(buffer)]
        buffer[: len(part)] = part
        return len(part)


class InFile(Fragment):
    """It takes over the file, which stays open as long as it or any of its sections is in use."""

    def __init__(self, file: io.FileIO, size: int, name: str, *, origin: int = 0) -> None:
        super().__init__(name, origin, max(size, origin))
        self._own = file
        weakref.finalize(self, file.close)

    def _read_at(self, buffer: memoryview, offset: int) -> int:
        return read_into(self._own, buffer[: max(self.size - offset, 0)], offset)


def between(source: Input, start: int = 0, end: int | None = None) -> Spliced:
    return Spliced(source, [range(start, (source.size or 0) if end is None else end)])
