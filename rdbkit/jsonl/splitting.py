"""Splits an input into lines, and refuses a line that is past the limit before it is held in memory."""

import io
import tempfile
from collections.abc import Iterator
from functools import partial

from rdbkit.damage.ranges import read_range
from rdbkit.errors import Unsupported
from rdbkit.io.inputs import Input
from rdbkit.io.limits import limit_text

MAX_LINE_BYTES = 2 << 30

_PIECE_BYTES = 1 << 20


class LineTooLong(Unsupported):
    hint = "A key of that size can be read from an RDB file, but not from JSON Lines."


class LineSplitter:
    def __init__(self, source: Input) -> None:
        self._source = source
        self._read_piece = partial(io.BufferedReader(source, _PIECE_BYTES).readline, _PIECE_BYTES)
        self._offset = 0

    def next_line(self) -> bytes:
        """Returns the line with its ending, or nothing at the end of the input."""
        line = self._read_piece()
        if len(line) == _PIECE_BYTES:
            line = self._long_line(line)
        self._offset += len(line)
        return line

    def _long_line(self, first: bytes) -> bytes:
        """A plain file is measured and then read again. A line from any other input waits on the disk."""
        if self._source.size is not None:
            return read_range(self._source, self._offset, self._offset + sum(map(len, self._pieces(first))))
        with tempfile.TemporaryFile() as file:
            file.writelines(self._pieces(first))
            file.seek(0)
            return file.read()

    def _pieces(self, piece: bytes) -> Iterator[bytes]:
        size = 0
        while piece:
            if (size := size + len(piece)) > MAX_LINE_BYTES:
                limit = limit_text(MAX_LINE_BYTES)
                cause = f"the line at offset {self._offset} is past the limit of {limit} for one line"
                raise LineTooLong(cause, offset=self._offset)
            yield piece
            piece = b"" if piece.endswith(b"\n") else self._read_piece()
