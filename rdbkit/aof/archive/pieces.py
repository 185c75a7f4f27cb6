"""Reads and writes the pieces in which an encrypted archive keeps a segment while it is open.

A piece is a line of numbers and a whole age file. The line has all that a follower without the private key
needs in order to resume, and nothing that depends on the text of a key or a value.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import lz4.frame

from rdbkit.damage.ranges import find_all, read_range
from rdbkit.io.encryption import encrypted_bytes
from rdbkit.io.inputs import Input
from rdbkit.kernels.crc64 import crc64

_MARK = b"PIECE "
_LINE = re.compile(_MARK + rb"((\d{1,20})((?: \d{1,20}){10})) ([0-9a-f]{16})\n")
_LONGEST_LINE = 300


class Piece(NamedTuple):
    """Holds the segment's bytes from `start` to `size`. The other fields describe the segment up to there."""

    start: int
    size: int
    writes: int
    last_ms: int
    lag_ms: int
    db: int
    offset: int
    offset_ms: int  # The stream first reached the offset at this time.
    written_offset: int  # This and the next one belong to the piece's last write, or are 0.
    written_ms: int


class StoredPiece(NamedTuple):
    piece: Piece
    data: bytes
    end: int


def encode_piece(piece: Piece, batches: bytes, recipients: Sequence[str]) -> bytes:
    data = encrypted_bytes(lz4.frame.compress(batches), recipients)
    numbers = b" ".join(b"%d" % each for each in (len(data), *piece))
    return b"%b%b %016x\n%b" % (_MARK, numbers, crc64(data, crc64(numbers, 0)), data)


def pieces_in(source: Input) -> Iterator[StoredPiece]:
    """Stops before the first piece that is not whole."""
    offset = 0
    while (found := _piece_at(source, offset)) is not None:
        yield found
        offset = found.end


def has_piece_after(source: Input, offset: int) -> bool:
    """Tells damage at that offset from a tail that a crash has torn."""
    return any(_piece_at(source, at) for at in find_all(source, _MARK, offset, source.size or 0))


def _piece_at(source: Input, offset: int) -> StoredPiece | None:
    if not (line := _LINE.match(read_range(source, offset, offset + _LONGEST_LINE))):
        return None
    if (end := offset + line.end() + int(line[2])) > (source.size or 0):
        return None
    data = read_range(source, offset + line.end(), end)
    if crc64(data, crc64(line[1], 0)) != int(line[4], 16):
        return None
    return StoredPiece(Piece(*map(int, line[3].split())), data, end)
