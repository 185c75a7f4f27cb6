"""Writes a standard LZ4 frame in which damage stays small, and can be found and measured.

The blocks are small and independent, and each has a checksum. A skippable frame, which every LZ4 reader
steps over, follows with the sizes of the content. Its numbers are little-endian:

    5b 2a 4d 18 | 24 (4 bytes) | "rdbkit" | version (2) | block size (4) | content size (8) | xxHash32 (4)
"""

import io
import struct
from collections.abc import Callable
from typing import NamedTuple

import lz4.frame
from xxhash import xxh32_intdigest

# A 4 KiB hole touches two blocks, which hold about 500 of the shortest keys. Smaller ones compress worse.
BLOCK_BYTES = 8 << 10
SIZES_BYTES = 32

_SIZES_OPENING = struct.pack("<II6sH", 0x184D2A5B, SIZES_BYTES - 8, b"rdbkit", 1)
_SIZES = struct.Struct("<IQ")


class Sizes(NamedTuple):
    block_bytes: int
    content_bytes: int

    def encode(self) -> bytes:
        fields = _SIZES_OPENING + _SIZES.pack(*self)
        return fields + xxh32_intdigest(fields).to_bytes(4, "little")


def parse_sizes(data: bytes) -> Sizes | None:
    """Returns None unless `data` is exactly the skippable frame, undamaged."""
    if len(data) != SIZES_BYTES:
        return None
    sizes = Sizes(*_SIZES.unpack_from(data, len(_SIZES_OPENING)))
    return sizes if sizes.block_bytes and sizes.encode() == data else None


class FrameWriter:
    """Passes the compressed bytes to `write`. The frame is whole only after `finish`."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self._pending = bytearray()
        self._content_bytes = 0
        self._compressor = lz4.frame.LZ4FrameCompressor(
            block_linked=False, block_checksum=True, content_checksum=True, auto_flush=True
        )
        write(self._compressor.begin())

    def add(self, data: bytes | memoryview) -> None:
        rest = memoryview(data).cast("B")
        self._content_bytes += len(rest)
        if self._pending:
            wanted = BLOCK_BYTES - len(self._pending)
            self._pending += rest[:wanted]
            if len(self._pending) < BLOCK_BYTES:
                return
            self._write(self._compressor.compress(self._pending))
            rest = rest[wanted:]
        whole = len(rest) - len(rest) % BLOCK_BYTES
        for start in range(0, whole, BLOCK_BYTES):
            self._write(self._compressor.compress(rest[start : start + BLOCK_BYTES]))
        self._pending = bytearray(rest[whole:])

    def finish(self) -> None:
        self._write(self._compressor.compress(self._pending) + self._compressor.flush())
        self._write(Sizes(BLOCK_BYTES, self._content_bytes).encode())


class Lz4File(io.BufferedIOBase):
    """Closing this stream ends the frame, and leaves `file` open."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._frame = FrameWriter(file.write)

    def writable(self) -> bool:
        return True

    def write(self, data: bytes | memoryview) -> int:  # type: ignore[override]
        self._frame.add(data)
        return memoryview(data).nbytes

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._frame.finish()
