"""Watches the servers of one connection, and says when the follower must disconnect."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from aoftool.follow.pollers import SentinelPoller, ServerPoller
from aoftool.follow.replication_status import ReplicationStatus
from aoftool.follow.slots import SlotWatch
from rdbkit.client.addresses import Place
from rdbkit.client.connection import Connection
from rdbkit.errors import Unreachable
from rdbtool.common.units import now_ms
from rdbtool.live.servers import Server


class Watch:
    """`named` polls the server that the user named, at `place`, and adds its answers to `samples`."""

    def __init__(
        self,
        server: Server,
        place: Place,
        first: ReplicationStatus,
        samples: "deque[ReplicationStatus]",
        stack: ExitStack,
        slots: SlotWatch | None,
    ) -> None:
        self.place, self._name, self._sentinel = place, server.name, None
        if server.sentinel is not None:
            self._sentinel = stack.enter_context(SentinelPoller(server, place, first.asked_ms))
            server = server.to_node(*place)
        self.named = self._source = stack.enter_context(ServerPoller(server, first, samples, slots))
        self._replication_id, self._attached_ms = "", 0
        self.claims = slots.claims if slots else deque()

    def add_stream_source(self, replica: Server, first: ReplicationStatus, stack: ExitStack) -> None:
        """Call it if the stream comes from this replica, and not from the named server."""
        self._source = stack.enter_context(ServerPoller(replica, first))

    @contextmanager
    def interrupting(self, connection: Connection) -> Iterator[None]:
        """Drops the connection at a shutdown, since the server would wait for our base transfer to end."""
        self._source.on_shutdown = connection.interrupt
        yield
        self._source.on_shutdown = None

    def attached(self, replication_id: str) -> None:
        """A server takes a new ID when its first replica attaches, so only later answers must match."""
        self._replication_id, self._attached_ms = replication_id, now_ms()

    @property
    def switched_ms(self) -> int | None:
        """If Sentinel now names another master, returns the last moment at which it named ours."""
        return self._sentinel.confirmed_ms if self._sentinel and self._sentinel.has_switched else None

    def check(self, offset: int) -> None:
        if (cause := self._reason_to_leave(offset)) is not None:
            raise Unreachable(cause, path=self._name)

    def _reason_to_leave(self, offset: int) -> str | None:
        named, source = self.named.latest, self._source.latest
        if self.switched_ms is not None:
            return "Sentinel names another master"
        if source.counts_replicas:
            return "the server now has min-replicas-to-write, toward which a follower would count"
        if named.has_lost_master or source.has_lost_master:
            return "the server has lost its own master"
        if named.asked_ms > self._attached_ms and named.position.replication_id != self._replication_id:
            return "the server has been promoted or replaced"
        # The server would wait for an acknowledgement, which would count for WAIT too. So we disconnect
        # instead.
        if self._source.is_shutting_down and offset >= source.position.offset:
            return "the server is shutting down"
        return None
