"""This is the tools' second door to the server: a dataset that clients can read, with the clock stopped.

Such a server has no configuration, no files and no connections but those that its listener accepts.
"""

import asyncio
import socket
from contextlib import suppress

import uvloop

from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.reader import Reader
from server.config.settings import Settings
from server.core import housekeeping
from server.dataset import Dataset
from server.net.server import Server

_MARGIN_MS = 1000


class FrozenServer:
    """The clock stops at the data's own time. If it has none, the clock stops before anything expires."""

    def __init__(self, reader: Reader, selection: KeyFilter, now_ms: int) -> None:
        settings = Settings()
        settings.update({"save": "", "loglevel": "nothing", "dir": "", "port": "0"})
        self._server = server = Server(settings)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_stopped = False
        engine, dataset = server.engine, Dataset(server.engine, adds_databases=True)
        engine.shared.now_ms, engine.shared.expires = reader.opening_facts().created_at_ms or now_ms, False
        dataset.load(reader, selection)
        engine.shared.counts_uses = dataset.has_frequencies
        settings["databases"] = str(dataset.database_count)
        self.time_ms = reader.facts.created_at_ms or self._before_any_expiry(now_ms)
        self.expired, self.losses = dataset.count_expired(self.time_ms), dataset.ledger.losses
        server.freeze(self.time_ms)
        for _ in housekeeping.steps(engine):
            pass
        self.keys = sum(len(db.keys) for db in engine.databases)

    def _before_any_expiry(self, now_ms: int) -> int:
        tables = (table for db in self._server.engine.databases for table in (db.keys, db.expiring_hashes))
        deadlines = [soonest[1] - _MARGIN_MS for table in tables if (soonest := table.soonest())]
        return max(min([now_ms, *deadlines]), 1)

    def run(self, listener: socket.socket) -> None:
        """Answers clients until `stop` is called. It closes the listener."""
        if listener.family != socket.AF_UNIX:
            self._server.settings["port"] = str(listener.getsockname()[1])

        async def serve() -> None:
            self._loop = asyncio.get_running_loop()
            if not self._is_stopped:
                await self._server.serve([listener])

        uvloop.run(serve())

    def stop(self) -> None:
        """Any thread can call this."""
        self._is_stopped = True
        if self._loop is not None:
            with suppress(RuntimeError):  # The loop has ended already.
                self._loop.call_soon_threadsafe(lambda: self._server.stop("Asked to stop", saves=False))
