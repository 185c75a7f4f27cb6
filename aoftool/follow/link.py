"""Attaches to a server as a replica, records the stream, and attaches again after a failure."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from aoftool.follow.archive_files import ArchiveFiles, Resumption, write_base
from aoftool.follow.batching import Batcher
from aoftool.follow.failovers import divergence_at
from aoftool.follow.maintenance import Schedule
from aoftool.follow.replication_status import ReplicationStatus, read_status
from aoftool.follow.segment_writer import SegmentWriter
from aoftool.follow.side_bases import SideBase
from aoftool.follow.slots import SlotWatch
from aoftool.follow.stream_source import replica_to_follow
from aoftool.follow.timeline import Timeline
from aoftool.follow.watch import Watch
from rdbkit.aof.archive.index import Base
from rdbkit.client.addresses import Place
from rdbkit.client.connection import Connection
from rdbkit.client.sync import Position, Transfer, acknowledgement, announce_stream, request_stream, stream_db
from rdbkit.errors import Damaged, Denied, Refused, Unreachable
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.common.notices import notify
from rdbtool.common.units import SECOND, now_ms
from rdbtool.live.disk_syncs import protect_dump
from rdbtool.live.fetch import Received, snapshot_time_ms
from rdbtool.live.servers import Server

_SPACE_BYTES = 1 << 20
_DRAINED_BYTES = 64 << 10  # A shorter read has emptied the socket.
_PACE_SECONDS = 0.001  # Times are in milliseconds, so more frequent seals would add nothing.
_WAIT_SECONDS = 0.02  # The pollers are checked after waiting this long for the stream.
_TICK_SECONDS = 0.4  # Syncs and acknowledgements happen this often.
_EAGER_SECONDS = 1  # After a diskless transfer, the stream starts only on an acknowledgement.
_LAST_WAIT_MS = 1000  # After a signal, we wait this long for the writes that came before it.
_RETRY_SECONDS = (0.05, 0.2, 0.5, 1, 2, 5)


class Stopped(BaseException):
    """A signal stopped the follower while nothing was being recorded."""


class _Turned(BaseException):
    """The follower was given another server while nothing was being recorded."""


class Follower:
    """`server` can be replaced from another thread, after which a signal handler must call `turn`."""

    def __init__(
        self,
        server: Server,
        archive: ArchiveFiles,
        schedule: Schedule,
        tell: Callable[[str], None],
        *,
        allows_disk_sync: bool,
        is_shard: bool = False,
    ) -> None:
        self.server, self._is_shard, self.is_recording = server, is_shard, False
        self._timeline: Timeline | None = None
        self._server, self._archive, self._schedule, self._tell = server, archive, schedule, tell
        self._allows_disk_sync = allows_disk_sync
        self._may_be_interrupted = self._has_attached = self._needs_version = False
        self._stopped_ms: int | None = None
        self._watch: Watch | None = None  # It belongs to the latest connection.
        self.reached: Resumption | None = None
        self.commands = self.bases = 0

    def stop(self) -> None:
        """A signal handler calls this."""
        self._stopped_ms = self._stopped_ms or now_ms()
        if self._may_be_interrupted:
            self._may_be_interrupted = False
            raise Stopped

    def turn(self) -> None:
        if self._may_be_interrupted and self.server is not self._server:
            self._may_be_interrupted = False
            raise _Turned

    @property
    def confirmed_ms(self) -> int:
        """At this time, the server had no writes that the follower lacks. It is 0 if that is not known."""
        return self._timeline.confirmed_ms if self._timeline else 0

    @property
    def _is_stopping(self) -> bool:
        return self._stopped_ms is not None

    def _may_leave(self, timeline: Timeline) -> bool:
        if self._stopped_ms is None:
            return False
        return timeline.confirmed_ms > self._stopped_ms or now_ms() > self._stopped_ms + _LAST_WAIT_MS

    def recover(self, *, resyncs: bool) -> None:
        self.reached = self._archive.recover()
        self._cause = (
            "the last segment is damaged" if self.reached is None else "the operator asked for a new base"
        )
        self.reached = None if resyncs else self.reached

    def run(self) -> None:
        """Runs until `stop`.

        An address or a login that has never worked is an error, but later failures are retried.
        """
        self._writer, is_sound = SegmentWriter(self._archive), False
        try:
            with suppress(Stopped):
                while not self._is_stopping:
                    with suppress(_Turned):
                        self._keep_attached()
            is_sound = True
        finally:
            self._may_be_interrupted = False
            self._writer.finish(is_sound=is_sound)

    def _keep_attached(self) -> None:
        self._failures, told = 0, None
        while not self._is_stopping:
            try:
                self._server, self._may_be_interrupted = self.server, True
                with ExitStack() as stack:
                    self._attach(stack)
            except (Unreachable, Damaged, Refused) as error:
                self._may_be_interrupted = False
                if not self._has_attached and (
                    isinstance(error, Denied | Refused) or not self._writer.segment
                ):
                    raise
                if isinstance(error, Damaged):  # On a resume, the server would send the same bytes again.
                    detail = (
                        "" if self._archive.layout.is_encrypted else f": {error.cause}"
                    )  # It can quote data.
                    self.reached, self._cause = None, f"what the server sent was damaged{detail}"
                if not self._failures or told != error.cause:
                    notify(f"{error}. Trying again.")
                self._writer.sync()
                self._failures, told, self._may_be_interrupted = self._failures + 1, error.cause, True
                if not self._is_stopping and self.server is self._server:
                    time.sleep(_RETRY_SECONDS[min(self._failures, len(_RETRY_SECONDS)) - 1])

    def _attach(self, stack: ExitStack) -> None:
        """The named server is asked what ran when. The stream comes from it, or from one of its replicas."""
        connection = stack.enter_context(self._server.connection())
        status = read_status(connection, "server", "cluster")
        if status.is_shutting_down or status.has_lost_master:
            state = "is shutting down" if status.is_shutting_down else "has lost its own master"
            raise Unreachable(f"the server {state}", path=connection.name)
        if self._is_shard and not status.is_master:
            raise Unreachable("the server is no longer a master", path=connection.name)
        if slots := SlotWatch() if self._is_shard else None:
            slots.ask(connection)
        self._may_be_interrupted = False
        self._allow_for_failover(status, connection.place)
        self._may_be_interrupted = True
        if self._is_stopping:
            return
        samples = deque([status])
        watch = Watch(self._server, connection.place, status, samples, stack, slots)
        self._sender = self._server
        if status.counts_replicas:
            self._sender, status = replica_to_follow(self._server, status)
            connection.close()
            connection = stack.enter_context(self._sender.connection())
            watch.add_stream_source(self._sender, status, stack)
            self._tell(f"Following {self._sender.name}, so as not to count toward min-replicas-to-write.")
        # A Valkey cluster waits for each replica that claims a version to acknowledge every move of a slot.
        is_cluster = status.facts.get("cluster_enabled") == "1"
        claims_version, self._needs_version = not is_cluster or self._needs_version, False
        with watch.interrupting(connection):
            position, timeline = self._start(connection, status, samples, claims_version=claims_version)
        self._watch, self._timeline = watch, timeline
        watch.attached(position.replication_id)
        self._record(connection, timeline, watch, until_caught_up=is_cluster and claims_version)

    def _allow_for_failover(self, successor: ReplicationStatus, place: Place) -> None:
        """A server that started after the archive's last moment was restarted, and replaced no other."""
        fork, watch = successor.fork, self._watch
        if self.reached is None or self.reached.position.replication_id != fork.replication_id:
            return
        self._writer.wait()
        divergence = divergence_at(self._archive, fork)
        has_moved = watch is not None and watch.place != place
        if has_moved or successor.started_ms < self._writer.last_ms - SECOND:
            seen_ms = watch.named.replicas_seen.get(place, 0) if watch else 0
            self._archive.mark_divergence(max(divergence.last_common_ms, seen_ms))
        if self.reached.position.offset > fork.offset and not divergence.has_lost_writes:
            self.reached = Resumption(fork, self.reached.db)  # A new master begins with a SELECT.

    def _start(
        self,
        connection: Connection,
        status: ReplicationStatus,
        samples: "deque[ReplicationStatus]",
        *,
        claims_version: bool,
    ) -> tuple[Position, Timeline]:
        """Asks for the stream, stores a base if one comes first, and begins a segment."""
        if self._archive.needs_new_base:
            self.reached, self._cause = None, "an earlier segment or base is damaged"
        takes_eof = announce_stream(connection, claims_version=claims_version)
        wished = self._granted_wish(connection, takes_eof=takes_eof)
        wanted = None if wished else self.reached and self.reached.position
        if not (self._allows_disk_sync or status.can_resume(wanted)):
            protect_dump(connection, self._archive.last_copy(), takes_eof=takes_eof)
        ahead_ms, base, db = connection.clock_ahead_ms(), None, self.reached.db if self.reached else 0
        try:
            position, has_transfer = request_stream(connection, wanted)
            self._has_attached, first_ms = True, status.asked_ms
            timeline = Timeline(samples, position.replication_id)
            if has_transfer:
                first_ms = now_ms()
                base, facts = self._receive_base(connection, position, wished)
                first_ms, db = snapshot_time_ms(facts, first_ms, ahead_ms), stream_db(facts.aux)
                ahead = timeline.pass_to(position.offset)
                first_ms = min(first_ms, ahead.answered_ms) if ahead else first_ms
            else:
                self._tell(f"Resumed {connection.name} at offset {position.offset}.")
        except Unreachable:
            # Valkey drops a replica that claims no version if its data does not fit an older format.
            self._needs_version = not claims_version
            raise
        self._may_be_interrupted = False
        self.reached = Resumption(position, db)
        self._writer.begin(position, db, first_ms, is_late=True, base=base)
        return position, timeline

    def _granted_wish(self, connection: Connection, *, takes_eof: bool) -> str | None:
        """Returns why a base is to be asked for. If that fails, the next attempt resumes the stream."""
        wish, self._archive.wish_for_base = self._archive.wish_for_base, None
        try:
            if wish and not self._allows_disk_sync:
                protect_dump(connection, self._archive.last_copy(), takes_eof=takes_eof)
        except Refused as refusal:
            notify(f"Nothing can be pruned: {wish}, and {refusal.cause}", refusal.remedy)
            return None
        return wish

    def _receive_base(
        self, connection: Connection, position: Position, wished: str | None
    ) -> tuple[Base, Facts]:
        if wished:
            self._cause = wished
        elif self.reached is not None:
            is_same_run = position.replication_id == self.reached.position.replication_id
            self._cause = (
                "the server's backlog no longer reached back that far"
                if is_same_run
                else "the server was restarted or replaced, and could not go on from there"
            )
        received = Received(Transfer(connection), connection.name)
        archive = self._archive
        base, facts, is_readable = write_base(
            Reader(received), archive.store, self._writer.next_number, archive.packing
        )
        cause = self._cause if self._writer.segment else None
        if cause is not None:
            notify(f"The archive has a gap: {cause}.")
        contents = f"of {counted(base.keys, 'key')}" if is_readable else "that is too new to be read"
        self._tell(f"Stored a base {contents} from {connection.name}.")
        self.bases += 1
        self._archive.needs_new_base, self._archive.wish_for_base = False, None
        origin = replace(base, source=connection.name, cause=cause)
        return replace(origin, sync=received.sync, created_at_ms=facts.created_at_ms), facts

    def _record(
        self, connection: Connection, timeline: Timeline, watch: Watch, *, until_caught_up: bool
    ) -> None:
        assert self.reached is not None
        batcher = Batcher(self._writer, self._schedule, timeline, self.reached, watch.claims)
        side: SideBase | None = None
        self.is_recording = True
        space, first_offset = memoryview(bytearray(_SPACE_BYTES)), batcher.offset
        started = heard = ticked = time.monotonic()
        try:
            while not (
                self._may_leave(timeline) or self._archive.needs_new_base or self._archive.wish_for_base
            ):
                if (now := time.monotonic()) - ticked >= _TICK_SECONDS or now - started < _EAGER_SECONDS:
                    connection.send(acknowledgement(0))  # With offset 0, the follower never counts for WAIT.
                if now - ticked >= _TICK_SECONDS:
                    ticked = now
                    self._writer.sync()
                count = connection.read_within(_WAIT_SECONDS, space)
                side = self._side_base(side, batcher)
                (side or batcher).take(space[:count], now_ms())
                watch.check(batcher.offset)
                if self.server is not self._server:
                    raise Unreachable("the cluster names another master", path=self._server.name)
                if until_caught_up and batcher.offset >= watch.named.latest.position.offset:
                    break
                if count:
                    heard = time.monotonic()
                elif now - heard > self._server.timeout_seconds:
                    raise Unreachable("the server has gone silent", path=connection.name)
                if count < _DRAINED_BYTES:
                    time.sleep(_PACE_SECONDS)
        except (Unreachable, Damaged):
            self._conclude(batcher, side, watch, has_progressed=batcher.offset > first_offset)
            raise
        else:
            self._conclude(batcher, side, watch, has_progressed=True)
        finally:
            self.is_recording = False
            if side is not None:
                side.cancel()

    def _side_base(self, side: SideBase | None, batcher: Batcher) -> SideBase | None:
        is_wished, self._archive.wishes_for_side_base = self._archive.wishes_for_side_base, False
        if side is not None and side.is_over:
            side.release()
            return None
        if side is None and is_wished:
            allows = self._allows_disk_sync
            return SideBase(self._sender, self._archive, batcher, self._tell, allows_disk_sync=allows)
        return side

    def _conclude(
        self, batcher: Batcher, side: SideBase | None, watch: Watch, *, has_progressed: bool
    ) -> None:
        if side is not None:
            with suppress(Damaged):  # The server sends those bytes again.
                side.release()
        batcher.confirm()
        self._writer.end()
        self.reached, self.commands = batcher.reached, self.commands + batcher.commands
        if has_progressed:
            self._failures = 0
        if (switched_ms := watch.switched_ms) is not None:
            self._writer.wait()
            self._archive.mark_divergence(switched_ms)
