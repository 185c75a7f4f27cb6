"""Decides what a connected client may do."""

from collections.abc import Sequence

from server.core._dispatch import Command
from server.core.replies import ReplyError
from server.net.link import Link
from server.net.peer import Peer
from server.net.read_only import refuse_unless_harmless
from server.net.state import ServerState
from server.replication.replica import Replica

_WHILE_SUBSCRIBED = frozenset(
    [f"{kind}{verb}" for kind in ("", "p", "s") for verb in ("subscribe", "unsubscribe")]
    + ["ping", "quit", "reset"]
)


class Client(Peer):
    def __init__(self, server: ServerState, connection: Link) -> None:
        super().__init__(server.engine, connection, next(server.client_ids))
        self.server = server
        self.reset()

    def reset(self) -> None:
        self.end_transaction()
        self.server.pubsub.forget(self)
        self.db, self.resp3, self.name = self.engine.databases[0], False, b""
        self.is_authenticated = not self.server.password
        self.touches_keys = self.can_be_evicted = True
        self.silent_replies = 0
        self.refresh()

    @property
    def needs_password(self) -> bool:
        return bool(self.server.password) and not self.is_authenticated

    @property
    def is_denied_stale_data(self) -> bool:
        return self.server.replication.is_stale and not self.server.settings.flag("replica-serve-stale-data")

    def become_replica(self, replica: Replica) -> None:
        """A replica gets no more replies, since it would take them for the replication stream."""
        self.connection.release()
        self.connection.replica, self.silent_replies = replica, -1
        self.refresh()

    def refresh(self) -> None:
        only_listens = self.is_subscribed and not self.resp3
        self.is_restricted = self.needs_password or only_listens or bool(self.server.durability.refusal)
        self.is_restricted |= self.is_denied_stale_data or self.replica is not None or self.engine.is_frozen
        server, pump = self.server, self.connection.pump
        pump.is_special = bool(self.silent_replies or server.paused_until or not self.touches_keys)
        pump.requests.is_trusted = not self.needs_password
        pump.requests.max_argument_bytes = server.engine.max_string_bytes
        self.connection.set_limits(
            server.output_limits[self.kind], server.query_limit, server.replication.feed.backlog_bytes
        )

    def admit(self, command: Command, argv: Sequence[bytes]) -> None:
        if self.engine.is_frozen:
            refuse_unless_harmless(command)
        if self.needs_password and "no_auth" not in command.signature.flags:
            raise ReplyError("Authentication required.", "NOAUTH")
        if self.is_subscribed and not self.resp3 and command.name not in _WHILE_SUBSCRIBED:
            allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET"
            raise ReplyError(f"Can't execute '{command.name}': only {allowed} are allowed in this context")
        if self.replica is not None and command.name not in ("replconf", "ping"):
            raise ReplyError("Replica can't interact with the keyspace")
        if self.is_denied_stale_data and "stale" not in command.signature.flags:
            raise ReplyError(
                "Link with MASTER is down and replica-serve-stale-data is set to 'no'.", "MASTERDOWN"
            )
        if self.server.durability.refusal:
            self.server.durability.admit(self, command, argv)

    def may_use(self, setting: str) -> bool:
        """Checks a setting whose value is `no`, `yes` or `local`."""
        value = self.server.settings[setting]
        return value == "yes" or (value == "local" and self.connection.is_local)
