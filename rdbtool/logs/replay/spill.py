"""Keeps many streams of bytes in one temporary file."""

import io
import struct
from array import array
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import IO, cast

from rdbkit.io.inputs import Chunks, Input
from rdbkit.kernels._buffer import Sink
from rdbkit.rdb.read.reader import Reader
from rdbkit.scratch import read_at

# Each run of bytes has this in front: the offset of its stream's run before, its section, and its size.
_HEADER = struct.Struct("=qIQ")
_SMALLEST_BUFFER, _LARGEST_BUFFER = 2 << 10, 128 << 10
_READ_BYTES = 1 << 20


class Spill:
    """A stream is written through its sink, one numbered section after another."""

    def __init__(self, file: IO[bytes], count: int, memory_bytes: int) -> None:
        self._file, self._section = file, 0
        self._latest = array("q", [-1]) * count
        self.sizes = array("Q", [0]) * count
        # A buffer that is nearly full can double.
        buffer_bytes = min(max(memory_bytes // count // 2, _SMALLEST_BUFFER), _LARGEST_BUFFER)
        self.sinks = [Sink(partial(self._store, stream), buffer_bytes) for stream in range(count)]

    def begin(self, section: int) -> None:
        for sink in self.sinks:
            sink.drain()
        self._section = section

    def finish(self) -> None:
        self.begin(0)
        self.sinks.clear()
        self._file.flush()

    def sections(self, stream: int) -> dict[int, list[range]]:
        """Returns where the bytes of each section are."""
        found: dict[int, list[range]] = {}
        offset = self._latest[stream]
        while offset >= 0:
            start = offset + _HEADER.size
            offset, section, size = _HEADER.unpack(read_at(self._file, _HEADER.size, offset))
            found.setdefault(section, []).append(range(start, start + size))
        return {section: spans[::-1] for section, spans in found.items()}

    def read(self, spans: list[range]) -> Iterator[bytes]:
        return (chunk for span in spans for chunk in chunks_in(self._file, span))

    def _store(self, stream: int, data: memoryview) -> None:
        offset = self._file.tell()
        self._file.write(_HEADER.pack(self._latest[stream], self._section, len(data)))
        self._file.write(data)
        self._latest[stream] = offset
        self.sizes[stream] += len(data)


def chunks_in(file: IO[bytes], span: range) -> Iterator[bytes]:
    for start in span[::_READ_BYTES]:
        yield read_at(file, min(_READ_BYTES, span.stop - start), start)


def reader_of(records: Iterable[bytes], header: bytes, name: str) -> Reader:
    """Presents bare records as an RDB without a checksum."""
    stream = Chunks(chain([header], records, [b"\xff" + bytes(8)]))
    return Reader(Input(cast(io.BufferedIOBase, stream), name))
