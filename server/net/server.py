"""What all connections share, and the timer that works between their commands."""

import asyncio
import itertools
import os
import secrets
import signal
import socket
import time
from collections.abc import Sequence
from functools import partial

import server.net.commands  # noqa: F401
from rdbkit.config.directives import EVENT_CLASSES, output_limits
from rdbkit.version import VERSION
from server import process
from server.config.settings import Settings
from server.core.engine import Engine
from server.core.keyspace import housekeeping
from server.core.keyspace.events import Events
from server.core.session import Session
from server.net.blocking import Waiting
from server.net.busy import Watchdog
from server.net.client import Client
from server.net.connection import Connection
from server.net.durability import Durability
from server.net.pubsub import PubSub
from server.net.statistics import Statistics
from server.persistence.manager import FAILURES, Persistence
from server.process import log
from server.replication.roles import Replication

_HOUSEKEEPING_SECONDS = 0.001
_HOUSEKEEPING_REST_SECONDS = 0.003  # while work is left, it gets a quarter of the time


class Server:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = Engine(settings.number("databases"))
        self.clients: dict[int, Client] = {}
        self.client_ids = itertools.count(1)
        self.unflushed: set[Connection] = set()  # given output by someone else's command
        self._answered: list[Connection] = []
        self.waiting = Waiting(self.engine)
        self.pubsub = PubSub()
        self.statistics: Statistics = Statistics(self.engine)
        self.run_id = secrets.token_hex(20)
        self.expires_actively = True
        self.paused_until = 0.0  # by the monotonic clock
        self.pauses_reads = False
        self.durability: Durability = Durability(self)
        self.persistence: Persistence = Persistence(
            self.engine, settings, self.durability.reconsider, lambda: self.replication.bookmark
        )
        self.replication: Replication = Replication(self)
        self.engine.watchdog = self._watchdog = Watchdog(self)
        self.engine.on_flush_all = self._save_after_flush
        self._stopping = asyncio.Event()
        self._next_sweep = 0.0
        self.apply_settings()

    def apply_settings(self) -> None:
        """Copies the settings that commands consult to where they cost least."""
        settings, engine = self.settings, self.engine
        engine.max_string_bytes = settings.number("proto-max-bulk-len")
        engine.evictor.samples = settings.number("maxmemory-samples")
        engine.scripts.memory_limit = settings.number("lua-memory-limit")
        letters = settings["notify-keyspace-events"].replace("A", EVENT_CLASSES)
        is_notifying = {*letters} & {*"KE"} and {*letters} - {*"KE"}
        engine.events = Events(partial(self.pubsub.publish, b""), letters) if is_notifying else None
        engine.evictor.policy = settings["maxmemory-policy"]
        engine.shared.lfu_log_factor = settings.number("lfu-log-factor")
        engine.shared.lfu_decay_minutes = settings.number("lfu-decay-time")
        self.password = os.fsencode(settings["requirepass"])
        self.query_limit = settings.number("client-query-buffer-limit")
        self.output_limits = output_limits(settings["client-output-buffer-limit"])
        self.statistics.set_slowlog(*map(settings.number, ("slowlog-log-slower-than", "slowlog-max-len")))
        if (possible := process.most_clients(settings.number("maxclients"))) < settings.number("maxclients"):
            log.warning(
                "The limit on open files allows only %d clients, so maxclients is now that.", possible
            )
            settings["maxclients"] = str(possible)
        process.set_log_level(settings)
        self.persistence.configure()
        self.replication.configure()
        self.durability.reconsider()
        self.refresh_clients()

    def refresh_clients(self) -> None:
        for client in self.clients.values():
            client.refresh()

    async def serve(self, sockets: Sequence[socket.socket], *, handles_signals: bool = False) -> None:
        loop = asyncio.get_running_loop()
        if handles_signals:
            for number in (signal.SIGTERM, signal.SIGINT):
                loop.add_signal_handler(number, self.stop, f"Received {number.name}")
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        backlog = self.settings.number("tcp-backlog")
        listeners = [
            await loop.create_server(lambda: Connection(self), sock=each, backlog=backlog) for each in sockets
        ]
        log.info("rdbserver %s, pid %d", VERSION, os.getpid())
        for each in sockets:
            kind = "unix" if each.family == socket.AF_UNIX else "tcp"
            log.info("Ready to accept connections %s at %s", kind, each.getsockname())
        process.tell_supervisor(self.settings, "READY")
        self.durability.reconsider()
        self._watchdog.listeners = sockets
        if place := self.settings["replicaof"].split():
            self.replication.follow((place[0], int(place[1])))
            self.replication.resume_at(self.persistence.loaded_bookmark)
        self._tick()
        await self._stopping.wait()
        process.tell_supervisor(self.settings, "STOPPING")
        self._timer.cancel()
        for listener in listeners:
            listener.close()
        await self.replication.see_off()
        self.persistence.close()
        log.warning("rdbserver is now ready to exit, bye bye...")

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(
        self, reason: str, *, saves: bool | None = None, forces: bool = False, waits: bool = True
    ) -> bool:
        """Unless that would lose data. By default it saves if there are save rules."""
        log.warning("%s: shutting down.", reason)
        self.engine.shared.now_ms = time.time_ns() // 1_000_000
        try:
            self.persistence.prepare_to_stop(
                saves=bool(self.persistence.save_rules) if saves is None else saves
            )
        except FAILURES as error:
            log.warning("%s: %s", "Data is lost" if forces else "Staying up, so as not to lose data", error)
            if not forces:
                return False
        # From here on no command runs, since nothing would save its effect.
        self.replication.close(waits=waits)
        for client in list(self.clients.values()):
            client.connection.close()
        self.durability.commit()
        self._stopping.set()
        return True

    def _save_after_flush(self, session: Session) -> None:
        """As in Redis; or else a restart would bring back what was flushed."""
        persistence = self.persistence
        persistence.saving.cancel()
        if persistence.save_rules and session.queue is not None:
            persistence.saving.is_scheduled = True
        elif persistence.save_rules:
            try:
                persistence.save()
            except FAILURES as error:
                log.warning("Saving after FLUSHALL failed: %s", error)

    def settle(self) -> None:
        """After anything that may have changed keys, or written to other clients."""
        self.waiting.serve()
        while self.unflushed:
            self.unflushed.pop().flush()

    def flush_soon(self, connection: Connection) -> None:
        """At the end of this pass of the loop. A write between commands would cool the processor's caches."""
        if not self._answered:
            asyncio.get_running_loop().call_soon(self._end_pass)
        self._answered.append(connection)

    def _end_pass(self) -> None:
        """All who were answered share one write to the log, and one sync."""
        self.durability.commit()
        self.flush_answered()

    def flush_answered(self) -> None:
        answered, self._answered = self._answered, []
        is_up_to_date = self.durability.is_up_to_date
        for connection in answered:
            if is_up_to_date or not connection.pump.output.has_promises:
                connection.write_out()
            else:
                connection.flush()

    def pause(self, until: float, *, reads_too: bool) -> None:
        self.paused_until, self.pauses_reads = until, reads_too
        for client in self.clients.values():
            client.refresh()
            client.connection.retry_held()

    def _tick(self) -> None:
        start, hz = time.monotonic(), min(max(self.settings.number("hz"), 1), 500)
        delay = 1 / hz
        try:
            self.engine.shared.now_ms = time.time_ns() // 1_000_000
            if 0 < self.paused_until <= start:
                self.pause(0, reads_too=False)
            expiring = self.expires_actively and not (self.paused_until or self.engine.is_replica)
            for _ in housekeeping.steps(self.engine, expiring=expiring):
                if time.monotonic() - start > _HOUSEKEEPING_SECONDS:
                    delay = min(delay, _HOUSEKEEPING_REST_SECONDS)
                    break
            self.settle()
            self.durability.commit()
            if not self.is_stopping:
                self.persistence.tick()
            if start >= self._next_sweep:
                self._next_sweep = start + 1
                self.statistics.sample()
                self.replication.check_up()
                for client in list(self.clients.values()):
                    client.connection.check_up(self.settings.number("timeout"))
        finally:
            self._timer = asyncio.get_running_loop().call_later(delay, self._tick)
