"""Decides whether a huge value is worth compressing, and compresses a huge string piece by piece."""

from collections.abc import Callable, Iterable
from typing import Any

from rdbkit.kernels._buffer import Spilled, Spool, chunks_of
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._pack import pack_length, pack_strings
from rdbkit.rdb.grammar._visitor import Layout
from rdbkit.rdb.read._packed import Packed

_COMPRESSED = b"\xc3"
_SAMPLE_BYTES = 8 << 10  # LZF looks back no further than this.
_WORTHWHILE = 0.95  # Bytes that LZF cannot shrink grow by a thirty-second.
_LONGEST_LITERAL = 32
_SHORT_ELEMENT_BYTES = 64
_IN_NODES = (Layout.NODES, Layout.TAGGED_NODES, Layout.STREAM, Layout.ONE_CONTAINER, Layout.TTL_CONTAINER)


def may_shrink(packed: Packed) -> bool:
    """Judges a value that is not compressed, by a sample of each megabyte."""
    if packed.encoding.layout not in _IN_NODES and len(packed.body) < _SHORT_ELEMENT_BYTES * packed.elements:
        return False  # Each string is compressed by itself, and a short one gains next to nothing.
    samples = [(len(each), len(pack_strings([each]))) for each in map(_sample, chunks_of(packed.body))]
    return sum(after for _, after in samples) < _WORTHWHILE * sum(before for before, _ in samples)


def _sample(chunk: bytes) -> bytes:
    return chunk[:_SAMPLE_BYTES]


def string_in_pieces(pieces: Callable[[], Iterable[Any]]) -> bytes | Spilled:
    """LZF refers only backwards, so the data of the pieces can be joined."""
    spool, size = Spool(), 0
    for piece in pieces():
        size += len(piece)
        spool.write(_lzf_of(piece))
    data = spool.finish()
    if len(data) < size:
        spool.write(_COMPRESSED + pack_length(len(data), size))
        spool.write(data)
    else:
        spool.write(pack_length(size))
        for piece in pieces():
            spool.write(piece)
    return spool.finish()


def _lzf_of(piece: bytes) -> bytes:
    if (packed := pack_strings([piece])).startswith(_COMPRESSED):
        size = Cursor.over_bytes(packed[1:]).read_size()
        return packed[-size:]
    runs = (piece[at : at + _LONGEST_LITERAL] for at in range(0, len(piece), _LONGEST_LITERAL))
    return b"".join(b"%c%b" % (len(run) - 1, run) for run in runs)
