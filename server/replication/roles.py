"""Switches the server between primary and replica, and serves its own replicas.

A primary's feed carries its own effects. A replica's feed relays its primary's bytes, so that any two servers
can resume from each other after a failover. A real server of another release might not know every relayed
command, so it gets the bridge instead, which is a feed of our own effects.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Sequence

from rdbkit.client.connection import packed_command
from rdbkit.client.sync import Position
from rdbkit.rdb.targets import Target
from rdbkit.text import counted
from server.core.engine import Engine
from server.core.replies import ReplyError
from server.core.session import Session
from server.persistence.bookmarks import Bookmark
from server.persistence.jobs import FAILURES
from server.process import log
from server.replication.feed import Feed
from server.replication.full_syncs import TRY_LATER, FullSyncs
from server.replication.interfaces import Host
from server.replication.replica import Replica, State
from server.replication.upstream import Takeover, Upstream

_PING = packed_command(("PING",))
_LEAST_BACKLOG_BYTES = 16 << 10


def became_replica() -> ReplyError:
    cause = "force unblock from blocking operation, instance state changed (master -> replica?)"
    return ReplyError(cause, "UNBLOCKED")


class Replication:
    def __init__(self, server: Host) -> None:
        self._server, self._engine = server, server.engine
        self.feed, self._bridge = (Feed(server.engine, _LEAST_BACKLOG_BYTES) for _ in range(2))
        self.upstream: Upstream | None = None
        self.session = Session(server.engine)  # This is the primary's session, which outlives a link.
        self._syncs = FullSyncs(server, lambda: self.stream_db)
        self._producer: Target | None = None  # This is the primary's release, or None for an rdbserver.
        # The feed's offset matches the data only between two transactions of the primary's stream.
        self.is_between_transactions = True
        self.good_replicas = 0
        self.primary_id: str | None = None  # In a cluster, only the node with this ID may send us its data.
        self._pinged_at = self._needed_at = time.monotonic()
        self._leaving: list[asyncio.Future[None]] = []

    @property
    def replicas(self) -> list[Replica]:
        return [*self.feed.replicas, *self._bridge.replicas]

    @property
    def stream_db(self) -> int:
        return self.session.db.number if self.upstream else 0

    @property
    def bookmark(self) -> Bookmark | None:
        """Returns our data's position in the primary's stream. None means that a full sync is needed."""
        if self.upstream is None or not (self.feed.is_active and self.is_between_transactions):
            return None
        return Bookmark(Position(self.feed.id, self.feed.offset), self.stream_db)

    @property
    def primary(self) -> tuple[str, int] | None:
        host, _, port = self._server.settings["replicaof"].partition(" ")
        return (host, int(port)) if host else None

    def set_primary(self, place: tuple[str, int] | None) -> None:
        """In a cluster nodes.conf remembers it, so CONFIG REWRITE must see no change."""
        settings = self._server.settings
        settings["replicaof"] = f"{place[0]} {place[1]}" if place else ""
        if settings.flag("cluster-enabled"):
            settings.in_file["replicaof"] = settings["replicaof"]

    @property
    def is_stale(self) -> bool:
        return self.upstream is not None and self.upstream.applier is None

    @property
    def _own_feed(self) -> Feed:
        return self._bridge if self.upstream else self.feed

    def configure(self) -> None:
        settings, engine, own = self._server.settings, self._engine, self._own_feed
        for feed in (self.feed, self._bridge):
            feed.backlog_bytes = max(settings.number("repl-backlog-size"), _LEAST_BACKLOG_BYTES)
        engine.set_journal("replicas", own.add if own.is_active else None)
        engine.is_replica = bool(settings["replicaof"])
        engine.memory_limit = 0 if engine.is_replica else settings.number("maxmemory")
        self._judge_writes()

    def follow(self, place: tuple[str, int] | None, takeover: Takeover | None = None) -> None:
        """Becomes a replica of that host and port, or a primary if `place` is None."""
        self._engine.commit()
        was_replica = self.upstream is not None
        if self.upstream is not None:
            self.upstream.cancel()
        self._deactivate(self._bridge)
        self.feed.drop_replicas()  # They reconnect, and learn the new replication ID.
        if place is None:
            self.feed.rename(secrets.token_hex(20))
        elif not was_replica:
            self.session.db = self._engine.databases[0]
        self.upstream = place and Upstream(self._server, self, place, takeover)
        self._needed_at = time.monotonic()
        self.set_primary(place)
        if place:
            log.info("This is now a replica of %s:%d.", *place)
        else:
            log.info("This is now a primary.")
        self.configure()
        self._server.refresh_clients()

    def resume_at(self, bookmark: Bookmark | None) -> None:
        if bookmark is not None and bookmark.db < len(self._engine.databases):
            self.feed.start_at(bookmark.position)
            self.feed.is_active = self.is_between_transactions = True
            self.session.db = self._engine.databases[bookmark.db]

    def attached(self, position: Position, producer: Target | None, loaded: Engine | None, db: int) -> None:
        self._producer = producer
        if loaded is None:
            log.info("The primary goes on from offset %d.", position.offset)
            if position.replication_id != self.feed.id:
                self.feed.rename(position.replication_id)
                self.feed.drop_replicas()
            return
        try:
            self._server.persistence.replace_data(loaded)
        except FAILURES:
            loaded.dismantle()
            raise
        self.feed.drop_replicas()
        self._deactivate(self._bridge)
        self.resume_at(Bookmark(position, db))
        self.configure()
        self._server.persistence.tick()
        self._server.settle()
        log.info(
            "Loaded %s from the primary.", counted(sum(len(db.keys) for db in self._engine.databases), "key")
        )

    def relay(self, data: bytes) -> None:
        self.feed.relay(data, self._producer.family if self._producer else "redis")

    def forget_position(self) -> None:
        self._deactivate(self.feed)
        self._deactivate(self._bridge)
        self.is_between_transactions = True
        self.configure()

    def pass_on_message(self, db: int, argv: Sequence[bytes]) -> None:
        if self._own_feed.is_active:
            self._own_feed.add_message((db, argv))

    def serve(self, replica: Replica, reached: Position | None, on_accept: Callable[[Replica], None]) -> None:
        """Unless it raises ReplyError, the replica's connection carries only the stream from now on."""
        if self.is_stale:
            raise ReplyError("Can't SYNC while not connected with my master", "NOMASTERLINK")
        said, connection, counters = replica.said, replica.connection, self._engine.counters
        is_tool = said.wants_only_snapshot or not (replica.acknowledges or said.port > 0)
        target = self._syncs.target_of(said, replica.host, is_tool=is_tool)
        feed = self._bridge if self.upstream and target not in (None, self._producer) else self.feed
        is_unproven, replica.target = target is not None and self._syncs.is_unproven(replica), target
        missed = None if reached is None or is_unproven else feed.since(reached, target)
        if missed is None and (refusal := self._syncs.refusal_of(target)):
            raise ReplyError(refusal.encode(errors="replace"), TRY_LATER)
        feed.replicas.append(replica)
        on_accept(replica)
        if reached is not None and missed is None:
            counters["sync_partial_err"] += 1
        counters["sync_full" if missed is None else "sync_partial_ok"] += 1
        if missed is None:
            feed.is_active |= not said.wants_only_snapshot
            self._syncs.add(replica, feed)
        else:
            replica.state, replica.has_acknowledged = State.ONLINE, True
            name = b" " + feed.id.encode() if b"psync2" in said.abilities else b""
            connection.write_raw(b"+CONTINUE%b\r\n%b" % (name, missed))
        log.info(
            "The replica %s:%d gets a %s sync.",
            replica.host,
            said.port,
            "full" if missed is None else "partial",
        )
        self.configure()

    def acknowledged(self, replica: Replica, offset: int, synced_offset: int) -> None:
        replica.offset = max(replica.offset, offset)
        replica.synced_offset = max(replica.synced_offset, synced_offset)
        replica.heard_at, replica.has_acknowledged = time.monotonic(), True
        self._judge_writes()

    def forget(self, replica: Replica) -> None:
        for feed in (feed for feed in (self.feed, self._bridge) if replica in feed.replicas):
            feed.replicas.remove(replica)
            self._syncs.forget(replica)
            replica.release()
            self._judge_writes()

    def check_up(self) -> None:
        """The server calls this once a second."""
        settings, now, own = self._server.settings, time.monotonic(), self._own_feed
        timeout = settings.number("repl-timeout")
        for replica in self._overdue(timeout):
            log.warning("Dropping the replica %s:%d, which has gone silent.", replica.host, replica.said.port)
            replica.connection.abort()
        self._syncs.keep_alive()
        if own.replicas and now - self._pinged_at >= settings.number("repl-ping-replica-period") - 0.5:
            self._pinged_at = now
            own.append(_PING)
        if own.replicas:
            self._needed_at = now
        elif own.is_active and 0 < settings.number("repl-backlog-ttl") < now - self._needed_at:
            self._deactivate(own)
            self.configure()
        if self.upstream is not None and (applier := self.upstream.applier) is not None:
            if now - applier.heard_at <= timeout:
                applier.acknowledge()
            else:
                applier.end(None)
        self._judge_writes()

    def close(self, *, waits: bool) -> None:
        if self.upstream is not None:
            self.upstream.cancel()
        self._own_feed.flush()
        if waits:
            self._leaving = [each.connection.finish() for each in self.replicas if each.state is State.ONLINE]

    async def wait_for_replicas(self) -> None:
        """Waits for slow replicas, or else a planned failover would lose what they have yet to read."""
        if self._leaving:
            log.info("Waiting for %s to read the rest.", counted(len(self._leaving), "replica"))
            _, late = await asyncio.wait(
                self._leaving, timeout=self._server.settings.number("shutdown-timeout")
            )
            if late:
                log.warning("The last writes may not have reached %s.", counted(len(late), "replica"))

    def _overdue(self, timeout: int) -> Iterator[Replica]:
        for replica in self.replicas:
            is_expected = replica.state is State.RECEIVING or (
                replica.state is State.ONLINE and replica.acknowledges
            )
            if is_expected and replica.silent_seconds > timeout:
                yield replica

    def _deactivate(self, feed: Feed) -> None:
        feed.drop_replicas()
        feed.start_at(Position(secrets.token_hex(20), feed.offset))
        feed.is_active = False

    def _judge_writes(self) -> None:
        settings, refusal = self._server.settings, None
        lags = (int(each.silent_seconds) for each in self.feed.replicas if each.state is State.ONLINE)
        self.good_replicas = sum(lag <= settings.number("min-replicas-max-lag") for lag in lags)
        if self._engine.is_replica:
            refusal = b"READONLY You can't write against a read only replica."
        elif settings.number("min-replicas-max-lag") and self.good_replicas < settings.number(
            "min-replicas-to-write"
        ):
            refusal = b"NOREPLICAS Not enough good replicas to write."
        self._engine.write_refusal = refusal
