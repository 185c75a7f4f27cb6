"""Detects whole-file compression by the first bytes when reading, and by the file's suffix when writing."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedIOBase
from typing import Any


@dataclass(frozen=True)
class Codec:
    name: str
    magics: tuple[bytes, ...]
    endings: tuple[str, ...]
    module: str  # The module is imported only when needed, and has an `open` like gzip's.
    # This takes the imported module and the file.
    open_writer: Callable[[Any, BufferedIOBase], BufferedIOBase]

    def reader(self, file: BufferedIOBase) -> BufferedIOBase:
        stream: BufferedIOBase = importlib.import_module(self.module).open(file, "rb")
        return stream

    def writer(self, file: BufferedIOBase) -> BufferedIOBase:
        return self.open_writer(importlib.import_module(self.module), file)

    @contextmanager
    def writing(self, file: BufferedIOBase) -> Iterator[BufferedIOBase]:
        stream = self.writer(file)
        try:
            yield stream
        except BaseException:
            with suppress(Exception):  # The first error is the one to report.
                stream.close()
            raise
        stream.close()


def _lz4_writer(_: Any, file: BufferedIOBase) -> BufferedIOBase:
    from rdbkit.io.lz4_writer import Lz4File

    return Lz4File(file)


def _zstd_writer(zstd: Any, file: BufferedIOBase) -> BufferedIOBase:
    """The library writes no checksum unless it is asked to, and damage would then go unnoticed."""
    stream: BufferedIOBase = zstd.open(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1})
    return stream


_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18"  # pzstd starts its files with a skippable frame.

CODECS = (
    Codec("lz4", (b"\x04\x22\x4d\x18",), (".lz4",), "lz4.frame", _lz4_writer),
    Codec(
        "gzip",
        (b"\x1f\x8b\x08",),
        (".gz",),
        "gzip",
        lambda gzip, file: gzip.open(file, "wb", compresslevel=6),
    ),
    Codec("zstd", (b"\x28\xb5\x2f\xfd", _SKIPPABLE_FRAME), (".zst", ".zstd"), _ZSTD, _zstd_writer),
    Codec("xz", (b"\xfd7zXZ\x00",), (".xz",), "lzma", lambda lzma, file: lzma.open(file, "wb")),
    Codec("bzip2", (b"BZh",), (".bz2",), "bz2", lambda bz2, file: bz2.open(file, "wb")),
)


# Valkey puts seven bytes before the frame: VCS, a version, the codec, a zero, and 1 for an RDB.
WRAPPER_BYTES = 7
_WRAPPERS = (b"VCS\x01\x01\x00\x01", b"VCS\x01\x02\x00\x01")
_CHECKSUM_FLAG = 4  # LZ4 and Zstandard both have it in the byte after their magic.


def is_wrapped(head: bytes) -> bool:
    return head.startswith(_WRAPPERS)


def has_checked_frame(head: bytes) -> bool:
    """Returns whether this is Valkey's wrapper around a frame that has a checksum of its content."""
    return is_wrapped(head) and bool(int.from_bytes(head[WRAPPER_BYTES + 4 :][:1]) & _CHECKSUM_FLAG)


def wrapped_codec(head: bytes) -> Codec | None:
    name = dict(zip(_WRAPPERS, ("lz4", "zstd"), strict=True)).get(head[:WRAPPER_BYTES])
    return next((codec for codec in CODECS if codec.name == name), None)


def codec_of_content(head: bytes) -> Codec | None:
    return next((codec for codec in CODECS if head.startswith(codec.magics)), None)


def codec_of_name(name: str) -> Codec | None:
    return next((codec for codec in CODECS if name.lower().endswith(codec.endings)), None)
