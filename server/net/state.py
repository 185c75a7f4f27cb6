"""Holds the parts of the server that all connections share."""

import asyncio
import itertools
import secrets
import time
from functools import partial
from typing import TYPE_CHECKING

from rdbkit.config.directives import EVENT_CLASSES, output_limits
from server import process
from server.access.denials import DenialLog
from server.access.users import DEFAULT, Users
from server.config.settings import Settings
from server.config.tls import contexts_for
from server.core._dispatch import Caller
from server.core.engine import Engine
from server.core.events import Events
from server.net.blocking import BlockedClients
from server.net.durability import Durability
from server.net.failover import Failover
from server.net.link import Link
from server.net.migration_targets import MigrationTargets
from server.net.monitors import Monitors
from server.net.peer import Peer
from server.net.pubsub import PubSub
from server.net.replica_waits import ReplicaWaits
from server.net.secured import Handshakes
from server.net.statistics import Statistics
from server.net.tracking import Tracking
from server.persistence.jobs import FAILURES
from server.persistence.manager import Persistence
from server.process import log
from server.replication.roles import Replication

if TYPE_CHECKING:
    from server.net.cluster_node import ClusterNode


class ServerState:
    # Each pass of the event loop reads these, and Python reads a `__dict__` of over 30 names more slowly.
    __slots__ = ("__dict__", "blocked", "clients", "durability", "engine", "loop", "statistics", "unflushed")

    loop: asyncio.AbstractEventLoop  # Asking asyncio for it would cost a system call.

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.users, self.denials = Users(settings), DenialLog()
        self.tls = contexts_for(settings)
        self.engine = Engine(settings.number("databases"))
        self.clients: dict[int, Peer] = {}
        self.handshakes = Handshakes(lambda: settings.number("maxclients") - len(self.clients))
        self.client_ids = itertools.count(1)
        self.unflushed: set[Link] = set()  # Another client's command gave them output.
        self.pubsub = PubSub()
        self.statistics: Statistics = Statistics(self.engine)
        self.blocked = BlockedClients(self.engine, self.statistics, self.settle)
        self.monitors = Monitors(self.engine, self.blocked)
        self.tracking = Tracking(self.engine, self.clients, self.settle)
        self.run_id = secrets.token_hex(20)
        self.expires_actively = True
        self.paused_until = 0.0  # This is a time on the monotonic clock.
        self.pauses_reads = False
        self.asked_pause = self._failover_pause = 0.0
        self.persistence: Persistence = Persistence(
            self.engine, settings, lambda: self.durability.reconsider(), lambda: self.replication.bookmark
        )
        self.replication: Replication = Replication(self)
        self.replica_waits = ReplicaWaits(self.replication.feed, self.blocked)
        self.failover = Failover(self.replication, self.blocked, self.pause_for_failover)
        self.durability: Durability = Durability(
            settings,
            self.persistence,
            self.replication,
            self.statistics,
            self.clients,
            self.blocked,
            self.settle,
        )
        self.engine.on_flush_all = self._save_after_flush
        self.engine.on_lost_effects = self._start_logs_anew
        self._stopping = asyncio.Event()
        self.migration_targets = MigrationTargets()
        self.cluster: ClusterNode | None = None
        if settings.flag("cluster-enabled"):
            from server.net import cluster_node

            self.cluster = cluster_node.ClusterNode(self)
        self.apply_settings()

    def apply_settings(self) -> None:
        """Copies the settings that commands use into attributes, which are faster to read."""
        settings, engine = self.settings, self.engine
        engine.max_string_bytes = settings.number("proto-max-bulk-len")
        engine.stream_node_limits = (
            settings.number("stream-node-max-entries"),
            settings.number("stream-node-max-bytes"),
        )
        engine.evictor.samples = settings.number("maxmemory-samples")
        engine.scripts.memory_limit = settings.number("lua-memory-limit")
        letters = settings["notify-keyspace-events"].replace("A", EVENT_CLASSES)
        is_notifying = {*letters} & {*"KE"} and {*letters} - {*"KE"}
        events = Events(partial(self.pubsub.publish, b""), letters) if is_notifying else None
        engine.set_observer("notifications", events)
        engine.evictor.policy = settings["maxmemory-policy"]
        engine.shared.lfu_log_factor = settings.number("lfu-log-factor")
        engine.shared.lfu_decay_minutes = settings.number("lfu-decay-time")
        self.denials.resize(settings.number("acllog-max-len"))
        self.tracking.most_keys = settings.number("tracking-table-max-keys")
        self.tracking.trim()
        self.query_limit = settings.number("client-query-buffer-limit")
        self.output_limits = output_limits(settings["client-output-buffer-limit"])
        self.statistics.set_slowlog(*map(settings.number, ("slowlog-log-slower-than", "slowlog-max-len")))
        self.statistics.watch_latency(settings.number("latency-monitor-threshold"))
        self.persistence.report_delays(self.statistics.note_delay if self.statistics.spike_ms else None)
        if (possible := process.most_clients(settings.number("maxclients"))) < settings.number("maxclients"):
            log.warning(
                "The limit on open files allows only %d clients, so maxclients is now that.", possible
            )
            settings["maxclients"] = str(possible)
        process.set_log_level(settings)
        self.persistence.configure()
        self.replication.configure()
        if self.cluster is not None:
            self.cluster.configure()
        self.durability.reconsider()
        self.refresh_clients()

    def freeze(self, at_ms: int) -> None:
        """Stops the clock, and from then on lets clients only read."""
        engine = self.engine
        engine.shared.now_ms = self.statistics.stopped_at_ms = at_ms
        engine.is_frozen, engine.shared.expires, engine.shared.touches = True, True, False
        self.persistence.dump.saved_at = at_ms / 1000
        self.refresh_clients()

    @property
    def time_microseconds(self) -> int:
        """This is the time that commands see."""
        return 1000 * self.statistics.stopped_at_ms or time.time_ns() // 1000

    def refresh_clients(self) -> None:
        for client in self.clients.values():
            client.refresh()

    @property
    def is_protected(self) -> bool:
        """Says whether other machines are kept out, because no password would stop them."""
        return self.settings.flag("protected-mode") and self.users[DEFAULT].takes_any_password

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(
        self, reason: str, *, saves: bool | None = None, forces: bool = False, waits: bool = True
    ) -> bool:
        """Returns False if stopping would lose data. By default, it saves if there are save rules."""
        log.warning("%s: shutting down.", reason)
        self.engine.shared.now_ms = self.time_microseconds // 1000
        try:
            self.persistence.prepare_to_stop(
                saves=bool(self.persistence.dump.save_rules) if saves is None else saves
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

    def _save_after_flush(self, session: Caller) -> None:
        """Redis saves here too, since a restart would otherwise bring back what was flushed."""
        persistence = self.persistence
        persistence.dump.job.cancel()
        if persistence.dump.save_rules and session.queue is not None:
            persistence.dump.job.is_scheduled = True
        elif persistence.dump.save_rules:
            try:
                persistence.dump.save()
            except FAILURES as error:
                log.warning("Saving after FLUSHALL failed: %s", error)

    def _start_logs_anew(self) -> None:
        """The data has changes that could not be logged, so the AOF and the replicas need all of it again."""
        if (appender := self.persistence.aof.appender) is not None:
            appender.give_up_file("a write could not be logged")
        self.replication.forget_position()
        log.warning("A write could not be logged. The AOF is rewritten, and replicas get a full sync.")

    def settle(self) -> None:
        """Call it after anything that may have changed keys, or written to other clients."""
        self.blocked.serve()
        while self.unflushed:
            self.unflushed.pop().flush()

    def flush_soon(self, connection: Link) -> None:
        """Flushes at the end of this pass of the event loop.

        A socket write between commands would cool the CPU caches.
        """
        if not self.statistics.answered:
            self.loop.call_soon(self._end_pass)
        self.statistics.answered.append(connection)

    def _end_pass(self) -> None:
        """All clients that were answered share one write to the AOF, and one sync."""
        self.durability.commit()
        self.flush_answered()

    def flush_answered(self) -> None:
        self.statistics.write_answers(self.durability.is_up_to_date)

    def pause(self, until: float, *, reads_too: bool) -> None:
        self.asked_pause, self.pauses_reads = until, reads_too
        self.pause_for_failover(self._failover_pause)

    def pause_for_failover(self, until: float) -> None:
        """CLIENT UNPAUSE does not end this pause."""
        self._failover_pause, self.replication.feed.is_held = until, bool(until)
        self.paused_until = max(self.asked_pause, until)
        for client in self.clients.values():
            client.refresh()
            client.connection.retry_held()
