"""Appends to the AOF's last file, syncs it as appendfsync says, and tracks what may be acknowledged."""

import asyncio
import errno
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from rdbkit.aof._effects import EffectEncoder
from rdbkit.aof.seals import seal
from rdbkit.io.durable import sync_file
from rdbkit.kernels.crc64 import crc64
from server.persistence.bookmarker import Bookmarker
from server.process import log

_SYNC_AFTER_SECONDS = 0.9  # With the delay of a tick, this gives one sync a second.
_MOST_UNSYNCED_SECONDS = 1.9


class Appender:
    """`on_change` is called when a sync has ended, or a failure has begun or ended.

    `written` and `synced` count the bytes since the appender was created, across files.
    """

    def __init__(self, path: Path, bookmarker: Bookmarker, on_change: Callable[[], None]) -> None:
        self.pending = EffectEncoder()
        self.policy, self.seals = "everysec", True
        self.note_delay: Callable[[str, float], None] | None = None
        self.written = self.synced = self.delays = 0
        self.write_error: str | None = None  # It lasts until a retry has written the same bytes.
        # This lasts until a rewrite, since the kernel may have dropped what it could not sync.
        self.sync_error: str | None = None
        self.has_failed_file = False  # A sync of the open file has failed.
        self.unsynced_bytes = b""  # The sync of these bytes failed under `always`.
        self._bookmarker, self._on_change = bookmarker, on_change
        # This is the time of the oldest write that no finished sync covers.
        self._unsynced_since: float | None = None
        # This is the time of the oldest write that no started sync covers.
        self._uncovered_since: float | None = None
        self._syncer = ThreadPoolExecutor(1, "fsync")
        self._sync: tuple[Future[None], int] | None = None
        self._descriptor = self._open(path)
        self.size = os.fstat(self._descriptor).st_size

    @property
    def error(self) -> str | None:
        return self.sync_error or self.write_error

    @property
    def is_too_far_behind(self) -> bool:
        since = self._unsynced_since
        return (
            self.policy == "everysec"
            and since is not None
            and time.monotonic() - since > _MOST_UNSYNCED_SECONDS
        )

    @property
    def is_syncing(self) -> bool:
        return self._sync is not None

    def flush(self) -> None:
        """Writes all pending bytes or none, and syncs them if the policy is `always`."""
        if not len(self.pending):
            return
        self._mark()
        self._write_pending()

    def update_bookmark(self) -> None:
        if not len(self.pending) and self._bookmarker.is_behind and self._mark():
            self._write_pending()

    def _mark(self) -> bool:
        if not self.seals or self.error:
            return False
        self.pending.annotate(line := self._bookmarker.annotation(self.size + len(self.pending)))
        return bool(line)

    def _write_pending(self) -> None:
        had_error = self.write_error
        try:
            data = self.pending.peek()
            whole = (
                data + seal(time.time_ns() // 1_000_000, len(data), crc64(data, 0)) if self.seals else data
            )
        except MemoryError:  # As with a full disk, clients get an error, and a later flush tries again.
            self.write_error = os.strerror(errno.ENOMEM)
        else:
            if (
                self._write(whole)
                if self.note_delay is None
                else self._timed("aof-write", self._write, whole)
            ):
                self.pending.clear()
                must_sync = self.policy == "always" and not self.sync_error
                if must_sync and not self._timed("aof-fsync-always", self.sync):
                    self.unsynced_bytes = data
        if self.write_error != had_error:
            log.warning(
                "Writing to the AOF %s.", f"fails: {self.write_error}" if self.write_error else "works again"
            )
            self._on_change()

    def _timed(self, event: str, step: Callable[..., bool], *arguments: bytes) -> bool:
        started, has_worked = time.monotonic(), step(*arguments)
        if self.note_delay is not None:
            self.note_delay(event, time.monotonic() - started)
        return has_worked

    def _write(self, data: bytes) -> bool:
        done = 0
        try:
            while done < len(data):
                done += os.pwrite(self._descriptor, memoryview(data)[done:], self.size + done)
        except OSError as error:
            self.write_error = error.strerror
            # If the partial write stays, the next try overwrites it with the same bytes.
            with suppress(OSError):
                os.ftruncate(self._descriptor, self.size)
            return False
        self.write_error = None
        self.size, self.written = self.size + done, self.written + done
        now = time.monotonic()
        self._unsynced_since = self._unsynced_since or now
        self._uncovered_since = self._uncovered_since or now
        return True

    def sync(self) -> bool:
        """Syncs now, and returns whether that worked."""
        self._end_sync()
        if self.synced < self.written and not self.has_failed_file:
            try:
                sync_file(self._descriptor, data_only=True)
            except OSError as error:
                self._fail(error)
            else:
                self.synced, self._unsynced_since, self._uncovered_since = self.written, None, None
        return not self.has_failed_file

    def start_sync(self) -> None:
        """Syncs in a thread, so that the event loop keeps running."""
        if self._sync is None and self.synced < self.written and not self.sync_error:
            future = self._syncer.submit(sync_file, self._descriptor, data_only=True)
            self._sync, self._uncovered_since = (future, self.written), None
            loop = asyncio.get_running_loop()
            future.add_done_callback(lambda done: loop.call_soon_threadsafe(self._on_synced, done))

    def tick(self) -> None:
        self.update_bookmark()
        since = self._uncovered_since
        if self.policy != "no" and since is not None and time.monotonic() - since >= _SYNC_AFTER_SECONDS:
            self.start_sync()

    def _on_synced(self, future: "Future[None]") -> None:
        if self._sync is not None and self._sync[0] is future:
            self._end_sync()
            self.tick()
        self._on_change()

    def _end_sync(self) -> None:
        if self._sync is None:
            return
        (future, covered), self._sync = self._sync, None
        if isinstance(error := future.exception(), OSError):
            self._fail(error)
        else:
            self.synced, self._unsynced_since = covered, self._uncovered_since

    def _fail(self, error: OSError) -> None:
        log.warning(
            "Syncing the AOF failed: %s. Writes are refused until it has been rewritten.", error.strerror
        )
        self.give_up_file(error.strerror)

    def give_up_file(self, cause: str | None) -> None:
        """The open file may lack some writes, so the AOF counts as failed until it has been rewritten."""
        self.sync_error, self.has_failed_file = cause, True
        asyncio.get_running_loop().call_soon(self._on_change)

    def switch(self, path: Path) -> None:
        """Continues in an empty file. Nothing may be pending, and the old file must be synced."""
        descriptor = self._open(path)
        os.close(self._descriptor)
        self._descriptor, self.size, self.has_failed_file = descriptor, 0, False
        self.pending.start_file()

    def rewritten(self) -> None:
        """Call it when a new base holds everything from before the current file."""
        if self.sync_error and not self.has_failed_file:
            self.sync_error, self.unsynced_bytes = None, b""
            self.sync()
            self._on_change()

    def close(self) -> None:
        self._end_sync()
        self._syncer.shutdown()
        os.close(self._descriptor)

    @staticmethod
    def _open(path: Path) -> int:
        return os.open(path, os.O_WRONLY)
