"""Listens for clients, and runs the timer that works between their commands."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Sequence

import server.net.commands  # noqa: F401
from rdbkit.version import VERSION
from server import process
from server.config.settings import Settings
from server.core import housekeeping
from server.core.state import ScriptStatus
from server.net.busy import Watchdog
from server.net.connection import protocol_for
from server.net.listeners import is_for_tls
from server.net.state import ServerState
from server.process import log

_HOUSEKEEPING_SECONDS = 0.001
_HOUSEKEEPING_REST_SECONDS = 0.003  # While work is left, housekeeping gets a quarter of the time.


class Server(ServerState):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.engine.watchdog = self._watchdog = Watchdog(self)
        if self.cluster is not None:
            self.engine.watchdog = self._watch_as_a_node
        self._next_sweep = 0.0

    def _watch_as_a_node(self, running: ScriptStatus) -> None:
        assert self.cluster is not None
        self.cluster.show_life()
        self._watchdog(running)

    async def serve(self, sockets: Sequence[socket.socket], *, handles_signals: bool = False) -> None:
        loop = self.loop = asyncio.get_running_loop()
        if handles_signals:
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, self.stop, f"Received {number.name}")
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        backlog = self.settings.number("tcp-backlog")
        listeners = [
            await loop.create_server(protocol_for(self, each), sock=each, backlog=backlog) for each in sockets
        ]
        log.info("rdbserver %s, pid %d", VERSION, os.getpid())
        for each in sockets:
            plain = "unix" if each.family == socket.AF_UNIX else "tcp"
            kind = "tls" if is_for_tls(each, self.settings) else plain
            place = each.getsockname() if plain == "unix" else "{} port {}".format(*each.getsockname())
            log.info("Ready to accept connections %s at %s", kind, place)
        process.tell_supervisor(self.settings, "READY")
        self.durability.reconsider()
        self._watchdog.listeners = sockets
        if place := self.replication.primary:
            self.replication.follow(place)
            self.replication.resume_at(self.persistence.loaded_bookmark)
        self._tick()
        if self.cluster is not None:
            await self.cluster.start()
        await self._stopping.wait()
        process.tell_supervisor(self.settings, "STOPPING")
        self._timer.cancel()
        if self.cluster is not None:
            self.cluster.close()
        for listener in listeners:
            listener.close()
        await self.replication.wait_for_replicas()
        self.persistence.close()
        log.warning("rdbserver is now ready to exit, bye bye...")

    def _tick(self) -> None:
        start, hz = time.monotonic(), min(max(self.settings.number("hz"), 1), 500)
        delay = 1 / hz
        try:
            self.engine.shared.now_ms = self.time_microseconds // 1000
            if 0 < (self.asked_pause or self.paused_until) <= start:
                self.pause(0, reads_too=False)
            self.failover.reconsider()
            expiring = self.expires_actively and not self.engine.is_replica
            for _ in housekeeping.steps(self.engine, expiring=expiring, writing=not self.paused_until):
                if time.monotonic() - start > _HOUSEKEEPING_SECONDS:
                    delay = min(delay, _HOUSEKEEPING_REST_SECONDS)
                    break
            self.statistics.note_delay("expire-cycle", time.monotonic() - start)
            self.settle()
            self.durability.commit()
            self.flush_answered()  # A pass that ran out of memory has left its replies unsent.
            if not self.is_stopping:
                self.persistence.tick()
            if start >= self._next_sweep:
                self._next_sweep = start + 1
                self.statistics.sample()
                self.replication.check_up()
                self.replica_waits.reconsider()
                for client in list(self.clients.values()):
                    client.connection.check_up(
                        self.settings.number("timeout")
                        if client.kind == "normal" and not client.is_monitor
                        else 0
                    )
        finally:
            self._timer = self.loop.call_later(delay, self._tick)
