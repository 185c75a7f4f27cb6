"""Appends to the open segment. Syncs and changes to the index wait on another thread, in their order."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from aoftool.follow.archive_files import ArchiveFiles, Resumption
from aoftool.follow.open_segments import EncryptedSegment, OpenSegment, PlainSegment
from rdbkit.aof.archive.batches import sealed_batch
from rdbkit.aof.archive.index import Base, Segment
from rdbkit.aof.archive.pieces import Piece
from rdbkit.client.connection import packed_command
from rdbkit.client.sync import Position
from rdbkit.io.durable import sync_directory

_MOST_WAITING = 8  # Beyond this the disk is too slow, and the server has to buffer the stream.


class SegmentWriter:
    def __init__(self, archive: ArchiveFiles) -> None:
        self._archive, self._disk = archive, ThreadPoolExecutor(1)
        self._waiting = deque[Future[None]]()
        self._has_failed = False
        self._file: OpenSegment | None = None
        self.segment = archive.segments[-1] if archive.segments else None
        self.last_ms = (self.segment.last_ms or 0) if self.segment else 0
        self.size = self.writes = self._lag_ms = 0  # These describe the open segment.

    @property
    def next_number(self) -> int:
        return self.segment.number + 1 if self.segment else 1

    def begin(
        self, position: Position, db: int, moment_ms: int, *, is_late: bool, base: Base | None = None
    ) -> None:
        self.end()
        # The moment at which a segment ends must not count as one of a late segment.
        first_ms = self.last_ms = max(moment_ms, self.last_ms + 1 if is_late else self.last_ms)
        segment = Segment(
            self.next_number, first_ms, *position, db, is_late, base, None, size=0, writes=0, lag_ms=0
        )
        kind = EncryptedSegment if self._archive.layout.is_encrypted else PlainSegment
        self._file, self.segment = kind(self._archive, segment, self._later), segment
        self._offset, self._offset_ms = position.offset, first_ms
        self.size = self.writes = self._lag_ms = 0
        self._needs_select = db != 0
        self._later(sync_directory, self._archive.directory)
        self._later(self._archive.add_segment, segment)

    def append(
        self,
        commands: bytes,
        writes: int,
        reached: Resumption,
        after_ms: int,
        time_ms: int,
        notes: bytes = b"",
    ) -> None:
        """The commands ran between `after_ms` and `time_ms`. An empty batch records only the offset.

        `notes` are annotations.
        """
        assert self._file is not None
        assert self.segment is not None
        if commands and self._needs_select:
            commands = packed_command(("SELECT", self.segment.db)) + commands
            self._needs_select = False
        # A moment includes the commands dated at it, and none of these had run at the segment's first moment.
        moment_ms = max(time_ms, self.last_ms, self.segment.first_ms + (1 if commands else 0))
        offset, start = reached.position.offset, self.size
        batch = sealed_batch(notes + commands, offset, after_ms, moment_ms)
        self.size, self.writes, self.last_ms = start + len(batch), self.writes + writes, moment_ms
        if commands:
            self._lag_ms = max(self._lag_ms, moment_ms - (after_ms or moment_ms))
        if offset != self._offset:
            self._offset, self._offset_ms = offset, moment_ms
        totals = self.size, self.writes, moment_ms, self._lag_ms
        written = (offset, moment_ms) if writes else (0, 0)
        piece = Piece(start, *totals, reached.db, offset, self._offset_ms, *written)
        self._file.write(batch, piece, has_commands=bool(commands))

    def sync(self) -> None:
        """Also raises any error from the disk thread."""
        while self._waiting and self._waiting[0].done():
            self._waiting.popleft().result()
        if self._file is not None:
            self._file.sync()

    def wait(self) -> None:
        """Waits until the disk thread has finished all syncs and all changes to the index."""
        while self._waiting:
            self._waiting.popleft().result()

    def end(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            file.close()
            close = partial(self._archive.close_segment, last_ms=self.last_ms, size=self.size)
            self._later(partial(close, writes=self.writes, lag_ms=self._lag_ms))

    def finish(self, *, is_sound: bool) -> None:
        """After a failed write the segment stays open, so that the next start cuts off its tail."""
        try:
            if is_sound:
                self.end()
            else:
                self.sync()
            self.wait()
        finally:
            self._disk.shutdown()
            if self._file is not None:
                self._file.abandon()

    def _later(self, step: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            """Nothing may follow a step that failed: a second fsync would succeed without the data."""
            if not self._has_failed:
                self._has_failed = True
                step(*arguments)
                self._has_failed = False

        self._waiting.append(self._disk.submit(run))
        if len(self._waiting) > _MOST_WAITING:
            self._waiting.popleft().result()
