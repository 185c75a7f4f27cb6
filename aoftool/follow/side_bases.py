"""Fetches a base on a second connection while the stream goes on, so that it leaves no gap.

A base belongs to the start of a segment, and the server names its offset only when it forks. Until then the
stream is held back a little, so that a segment can still begin exactly there.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from aoftool.follow.archive_files import ArchiveFiles, write_base
from aoftool.follow.batching import Batcher
from rdbkit.client.connection import Connection
from rdbkit.client.sync import Position, Transfer, announce_stream, request_stream
from rdbkit.errors import Error
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.common.notices import notify
from rdbtool.common.units import now_ms
from rdbtool.live.disk_syncs import protect_dump
from rdbtool.live.fetch import Received
from rdbtool.live.servers import Server

_HELD_MS = 200
_POLL_SECONDS = 0.01


class SideBase:
    def __init__(
        self,
        server: Server,
        archive: ArchiveFiles,
        batcher: Batcher,
        tell: Callable[[str], None],
        *,
        allows_disk_sync: bool,
    ) -> None:
        self._server, self._archive, self._batcher, self._tell = server, archive, batcher, tell
        self._allows_disk_sync = allows_disk_sync
        self._held = deque[tuple[int, bytes]]()
        self._connection: Connection | None = None
        self._position: Position | None = None
        self._number: int | None = None  # The segment with this number begins at that position.
        self._is_cancelled = self.is_over = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take(self, data: memoryview, arrived_ms: int) -> None:
        """Stands in for the batcher's method."""
        if data:
            self._held.append((arrived_ms, bytes(data)))
        if self._number is None and self._position is not None and not self._is_cancelled:
            self._advance_to(self._position)
        is_waiting = self._number is None and not (self._is_cancelled or self.is_over)
        if not is_waiting or self._position is None:
            self._pass_on(now_ms() - _HELD_MS if is_waiting else None)
        self._batcher.take(memoryview(b""), self._held[0][0] if self._held else arrived_ms)

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._connection is not None:
            self._connection.interrupt()
        if self._number is not None:  # Before that it writes nothing, and can be stuck in connecting.
            self._thread.join()

    def release(self) -> None:
        self._pass_on(None)

    def _pass_on(self, until_ms: int | None) -> None:
        while self._held and (until_ms is None or self._held[0][0] <= until_ms):
            arrived_ms, data = self._held.popleft()
            self._batcher.take(memoryview(data), arrived_ms)

    def _advance_to(self, position: Position) -> None:
        batcher = self._batcher
        while self._held and (lacking := position.offset - batcher.received) > 0:
            arrived_ms, data = self._held.popleft()
            if len(data) > lacking:
                self._held.appendleft((arrived_ms, data[lacking:]))
            batcher.take(memoryview(data)[:lacking], arrived_ms)
        if batcher.received >= position.offset:
            self._number = batcher.begin_at(position)
            if self._number is None:
                self._archive.wish_for_base = "a base could not be fetched beside the stream"
                self.cancel()

    def _run(self) -> None:
        try:
            with self._server.connection() as self._connection:
                self._fetch(self._connection)
        except (Error, OSError, MemoryError) as error:
            if not self._is_cancelled:
                notify(
                    f"No new base could be fetched, so nothing later can be pruned: {error}",
                    getattr(error, "remedy", None),
                )
        finally:
            self.is_over = True

    def _fetch(self, connection: Connection) -> None:
        archive = self._archive
        takes_eof = announce_stream(connection, claims_version=True)
        if not self._allows_disk_sync:
            protect_dump(connection, archive.last_copy(), takes_eof=takes_eof)
        if not self._is_cancelled:
            self._position, _ = request_stream(connection, None)
        while (number := self._number) is None or archive.segments[-1].number < number:
            if self._is_cancelled:
                return
            time.sleep(_POLL_SECONDS)
        received = Received(Transfer(connection), connection.name)
        base, facts, _ = write_base(Reader(received), archive.store, number, archive.packing)
        archive.add_base(number, replace(base, sync=received.sync, created_at_ms=facts.created_at_ms))
        self._tell(f"Stored a base of {counted(base.keys, 'key')} from {connection.name}, without a gap.")
