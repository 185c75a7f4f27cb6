"""Decompresses a stream that lies somewhere in a string, up to a limit."""

import importlib
import zlib
from contextlib import suppress
from typing import Any, NamedTuple

from rdbkit.io.compression import CODECS

LONGEST_PREFIX = 32  # A library puts no more than this in front of its compressed data.

_INPUT_BYTES = 16 << 10
_FIRST_STEP_BYTES = 32  # A step that fails gives nothing, so the first ones are small.
_LARGEST_STEP_BYTES = 1 << 20
_XZ_MEMORY_BYTES = 128 << 20
_OWN_CODES = 2
_MOST_STRAY_BYTES, _LEAST_VARIETY = 2, 12
_LARGEST_LZ4_RATIO = 255
_TEXT = bytes(range(32, 127))


class Expansion(NamedTuple):
    content: bytes
    end: int  # This is the offset in the string up to which it was read.
    is_whole: bool
    is_real: bool  # If this is false, other bytes only happened to begin like a compressed stream.


class _Inflater:
    """Keeps its unused input, as the other decompressors do."""

    def __init__(self, *, has_header: bool) -> None:
        self._stream = zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        content = self._stream.decompress(self._stream.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._stream.eof, self._stream.unused_data
        return content


def _decompressor(codec: str) -> tuple[Any, type[Exception]]:
    """Returns it with the error that it raises for bad data."""
    if codec in ("zlib", "gzip", "deflate"):
        return _Inflater(has_header=codec != "deflate"), zlib.error
    module = importlib.import_module(next(each.module for each in CODECS if each.name == codec))
    if codec == "zstd":
        return module.ZstdDecompressor(), module.ZstdError
    if codec == "lz4":
        return module.LZ4FrameDecompressor(), RuntimeError
    if codec == "xz":
        return module.LZMADecompressor(memlimit=_XZ_MEMORY_BYTES), module.LZMAError
    return module.BZ2Decompressor(), OSError


def expand(codec: str, data: bytes, start: int, limit: int) -> Expansion:
    """Stops at damage, or soon after `limit` bytes, with the content so far."""
    stream, bad_data = _decompressor(codec)
    pieces, size, at, step, is_hungry = [], 0, start, _FIRST_STEP_BYTES, True
    with suppress(bad_data):
        while not stream.eof and size <= limit and not (is_hungry and at == len(data)):
            fed = data[at : at + _INPUT_BYTES] if is_hungry else b""
            at += len(fed)
            pieces.append(stream.decompress(fed, step))
            size, is_hungry = size + len(pieces[-1]), len(pieces[-1]) < step
            step = step if is_hungry else min(16 * step, _LARGEST_STEP_BYTES)
    content = b"".join(pieces)
    if stream.eof:
        return Expansion(content, at - len(stream.unused_data or b""), True, True)
    return Expansion(content, at, False, size > limit or _is_convincing(codec, data, start, content))


def _is_convincing(codec: str, data: bytes, start: int, content: bytes) -> bool:
    """Judges a stream that broke off. Random bytes have each sign now and then, and zlib's most often."""
    if codec != "zlib":
        return (
            start == 0 or (codec != "gzip" and start <= LONGEST_PREFIX) or len(content) >= _FIRST_STEP_BYTES
        )
    if content and data[start + 2] >> 1 & 3 == _OWN_CODES:
        return True  # A valid table of codes does not come about by chance.
    opening = content[:_FIRST_STEP_BYTES]
    is_text = len(opening) == _FIRST_STEP_BYTES and len(opening.translate(None, _TEXT)) <= _MOST_STRAY_BYTES
    return start == 0 and is_text and len({*opening}) >= _LEAST_VARIETY


def expand_headless(data: bytes, limit: int) -> tuple[str, bytes | None] | None:
    """Tries the formats that have no sign, and so must fit the whole string. No content means too much."""
    size = int.from_bytes(data[:4], "little")
    if len(data) // 2 <= size <= _LARGEST_LZ4_RATIO * len(data) and size <= limit:
        block = importlib.import_module("lz4.block")
        with suppress(block.LZ4BlockError, ValueError):
            return "lz4", block.decompress(data)
    content, end, is_whole, _ = expand("deflate", data, 0, limit)
    if len(content) > limit:
        return "deflate", None
    return ("deflate", content) if is_whole and end == len(data) and content else None
