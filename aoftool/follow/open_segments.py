"""Writes the open segment's files, in clear text or encrypted. `later` runs a step on the disk thread."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress

from aoftool.follow.archive_files import ArchiveFiles
from rdbkit.aof.archive.index import Segment
from rdbkit.aof.archive.layout import Extent
from rdbkit.aof.archive.pieces import Piece, encode_piece
from rdbkit.io.durable import sync_file
from rdbkit.stored.writing import new_file

_LARGEST_PIECE_BYTES = 2 << 20


class OpenSegment(ABC):
    def __init__(self, archive: ArchiveFiles, segment: Segment, later: Callable[..., None]) -> None:
        path = archive.directory / archive.layout.growing(segment)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._file = io.BufferedWriter(io.FileIO(descriptor, "w"))
        self._archive, self._number, self._later = archive, segment.number, later
        self._stored, self._needs_sync = 0, False

    @abstractmethod
    def write(self, batch: bytes, piece: Piece, *, has_commands: bool) -> None:
        """`piece` describes this batch."""

    def sync(self) -> None:
        if self._needs_sync:
            self._needs_sync = False
            self._later(sync_file, self._file.fileno())

    def close(self) -> None:
        self._later(self._sync_and_close)

    def abandon(self) -> None:
        """Leaves the files as a crash would. The disk thread must have ended."""
        with suppress(OSError):
            self._file.close()

    def _append(self, data: bytes, piece: Piece) -> None:
        self._stored += self._file.write(data)
        self._file.flush()
        extent = Extent(piece.size, self._stored, piece.writes, piece.last_ms, piece.lag_ms)
        self._archive.written = self._number, extent

    def _sync_and_close(self) -> None:
        with self._file:
            sync_file(self._file.fileno())


class PlainSegment(OpenSegment):
    def write(self, batch: bytes, piece: Piece, *, has_commands: bool) -> None:
        self._append(batch, piece)
        self._needs_sync |= has_commands


class EncryptedSegment(OpenSegment):
    """An age file can be read only once it is whole, so pieces hold the commands until then.

    The closed file is written along with them, since it could not be made from them without the private key.
    """

    def __init__(self, archive: ArchiveFiles, segment: Segment, later: Callable[..., None]) -> None:
        super().__init__(archive, segment, later)
        self._closing = ExitStack()
        closed = new_file(archive.store, archive.layout.closed(segment), archive.packing, replace=True)
        self._write_closed = self._closing.enter_context(closed).write
        self._held = list[bytes]()
        self._piece: Piece | None = None

    def write(self, batch: bytes, piece: Piece, *, has_commands: bool) -> None:
        if (earlier := self._piece) is not None:
            written = piece if piece.written_offset else earlier
            piece = piece._replace(
                start=earlier.start, written_offset=written.written_offset, written_ms=written.written_ms
            )
        self._held.append(batch)
        self._piece, self._needs_sync = piece, self._needs_sync or has_commands
        if piece.size - piece.start > _LARGEST_PIECE_BYTES:
            self._pass_on()

    def sync(self) -> None:
        self._pass_on()
        super().sync()

    def close(self) -> None:
        self._pass_on()
        super().close()
        self._later(self._closing.close)

    def abandon(self) -> None:
        super().abandon()
        with suppress(OSError):
            self._closing.__exit__(InterruptedError, InterruptedError(), None)

    def _pass_on(self) -> None:
        if (piece := self._piece) is not None:
            batches, self._held, self._piece = b"".join(self._held), [], None
            self._later(self._store, batches, piece)

    def _store(self, batches: bytes, piece: Piece) -> None:
        self._append(encode_piece(piece, batches, self._archive.packing.recipients), piece)
        self._write_closed(batches)
