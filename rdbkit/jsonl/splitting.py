"""Splits an input into lines, and refuses a line that is past the limit before it is held in memory."""

import io
from collections.abc import Iterator
from functools import partial

from rdbkit.damage.ranges import read_range
from rdbkit.errors import Unsupported
from rdbkit.io.inputs import Input
from rdbkit.io.limits import limit_text
from rdbkit.jsonl.decoded import is_as_dumped
from rdbkit.jsonl.shapes import DECODED_MEMBER
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.scratch import scratch_file

MAX_LINE_BYTES = 2 << 30

_MAX_DECODED_BYTES = 256 << 30  # One bit of a vector can take five bytes, and a sample of two bits twenty.
_PIECE_BYTES = 1 << 20
_MODULE_TYPE = b',"type":"module",'


class LineTooLong(Unsupported):
    hint = "A key of that size can be read from an RDB file, but not from JSON Lines."


class LineSplitter:
    def __init__(self, source: Input) -> None:
        self._source = source
        self._read_piece = partial(io.BufferedReader(source, _PIECE_BYTES).readline, _PIECE_BYTES)
        self._offset = 0

    def next_line(self) -> bytes:
        """Returns the line with its ending, or nothing at the end of the input.

        A module's `decoded` is left out if it is as it was dumped, and does not count towards the limit then.
        """
        line = self._read_piece()
        if _MODULE_TYPE in line:
            return self._module_line(line)
        if len(line) == _PIECE_BYTES:
            line = self._long_line(line)
        self._offset += len(line)
        return line

    def _module_line(self, first: bytes) -> bytes:
        spool, head, pieces = Spool(), bytearray(), self._pieces(first, _MAX_DECODED_BYTES)
        for piece in pieces:
            searched = max(len(head) - len(DECODED_MEMBER), 0)
            head += piece
            if (at := head.find(DECODED_MEMBER, searched)) >= 0:
                break
            self._check_size(len(head), MAX_LINE_BYTES)
        else:
            self._offset += len(head)
            return bytes(head)
        spool.write(bytes(head[at + len(DECODED_MEMBER) :]))
        for piece in pieces:
            spool.write(piece)
        start, rest = bytes(head[:at]), spool.finish()
        size = at + len(DECODED_MEMBER) + len(rest)
        if is_as_dumped(start, rest):
            line = start + b"}\n"
        else:
            self._check_size(size, MAX_LINE_BYTES)
            line = b"".join([start, DECODED_MEMBER, *chunks_of(rest)])
        self._offset += size
        return line

    def _long_line(self, first: bytes) -> bytes:
        """A plain file is measured and then read again. A line from any other input waits on the disk."""
        if self._source.size is not None:
            return read_range(
                self._source, self._offset, self._offset + sum(map(len, self._pieces(first, MAX_LINE_BYTES)))
            )
        with scratch_file() as file:
            file.writelines(self._pieces(first, MAX_LINE_BYTES))
            file.seek(0)
            return file.read()

    def _pieces(self, piece: bytes, limit: int) -> Iterator[bytes]:
        size = 0
        while piece:
            self._check_size(size := size + len(piece), limit)
            yield piece
            piece = b"" if piece.endswith(b"\n") else self._read_piece()

    def _check_size(self, size: int, limit: int) -> None:
        if size > limit:
            cause = f"the line at offset {self._offset} is past the limit of {limit_text(limit)} for one line"
            raise LineTooLong(cause, offset=self._offset)
