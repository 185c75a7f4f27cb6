"""Appends to the open segment. Syncs and changes to the index wait on another thread, in their order."""

import io
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from aoftool.follow.archive_files import ArchiveFiles
from rdbkit.aof.archive.batches import sealed_batch
from rdbkit.aof.archive.index import Base, Segment
from rdbkit.client.connection import packed_command
from rdbkit.client.sync import Position
from rdbkit.io.durable import sync_directory, sync_file

_MOST_WAITING = 8  # Beyond this the disk is too slow, and the server has to buffer the stream.


class SegmentWriter:
    def __init__(self, archive: ArchiveFiles) -> None:
        self._archive, self._disk = archive, ThreadPoolExecutor(1)
        self._waiting = deque[Future[None]]()
        self._has_failed = False
        self._file: io.BufferedWriter | None = None
        self.segment = archive.segments[-1] if archive.segments else None
        self.last_ms = (self.segment.last_ms or 0) if self.segment else 0
        self.size = self.writes = self._lag_ms = 0  # These describe the open segment.
        self._needs_sync = False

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
        descriptor = os.open(
            self._archive.directory / segment.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600
        )
        self._file, self.segment = io.BufferedWriter(io.FileIO(descriptor, "w")), segment
        self.size = self.writes = self._lag_ms = 0
        self._needs_select = db != 0
        self._later(sync_directory, self._archive.directory)
        self._later(self._archive.add_segment, segment)

    def append(self, commands: bytes, writes: int, offset: int, after_ms: int, time_ms: int) -> None:
        """The commands ran between `after_ms` and `time_ms`. An empty batch records only the offset."""
        assert self._file is not None
        assert self.segment is not None
        if commands and self._needs_select:
            commands = packed_command(("SELECT", self.segment.db)) + commands
            self._needs_select = False
        # A moment includes the commands dated at it, and none of these had run at the segment's first moment.
        moment_ms = max(time_ms, self.last_ms, self.segment.first_ms + (1 if commands else 0))
        size = self._file.write(sealed_batch(commands, offset, after_ms, moment_ms))
        self._file.flush()
        self.size, self.writes, self.last_ms = self.size + size, self.writes + writes, moment_ms
        if commands:
            self._needs_sync, self._lag_ms = True, max(self._lag_ms, moment_ms - (after_ms or moment_ms))

    def sync(self) -> None:
        """Also raises any error from the disk thread."""
        while self._waiting and self._waiting[0].done():
            self._waiting.popleft().result()
        if self._file is not None and self._needs_sync:
            self._needs_sync = False
            self._later(sync_file, self._file.fileno())

    def wait(self) -> None:
        """Waits until the disk thread has finished all syncs and all changes to the index."""
        while self._waiting:
            self._waiting.popleft().result()

    def end(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            self._later(_sync_and_close, file)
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


def _sync_and_close(file: io.BufferedWriter) -> None:
    with file:
        sync_file(file.fileno())
