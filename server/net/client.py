"""A session that has a connection."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from server.core._dispatch import Command
from server.core.replies import ReplyError
from server.core.session import Session
from server.replication.replica import Introduction, Replica

if TYPE_CHECKING:
    from server.net.connection import Connection
    from server.net.server import Server

_WHILE_SUBSCRIBED = frozenset(
    [f"{kind}{verb}" for kind in ("", "p", "s") for verb in ("subscribe", "unsubscribe")]
    + ["ping", "quit", "reset"]
)


class Client(Session):
    def __init__(self, server: "Server", connection: "Connection") -> None:
        super().__init__(server.engine)
        self.server, self.connection = server, connection
        self.id = next(server.client_ids)
        self.library = {"lib-name": b"", "lib-ver": b""}
        self.subscriptions: dict[bytes, dict[bytes, None]] = {b"": {}, b"p": {}, b"s": {}}  # by kind
        self.introduction = Introduction()
        self.replica: Replica | None = None
        self.reset()

    def reset(self) -> None:
        self.end_transaction()
        self.server.pubsub.forget(self)
        self.db, self.resp3, self.name = self.engine.databases[0], False, b""
        self.is_authenticated = not self.server.password
        self.touches_keys = self.can_be_evicted = True
        self.silent_replies = 0  # how many to leave out; negative for all
        self.refresh()

    @property
    def is_subscribed(self) -> bool:
        return any(self.subscriptions.values())

    @property
    def needs_password(self) -> bool:
        return bool(self.server.password) and not self.is_authenticated

    @property
    def kind(self) -> str:
        """As `client-output-buffer-limit` names it."""
        return "slave" if self.replica else "pubsub" if self.is_subscribed else "normal"

    @property
    def is_denied_stale_data(self) -> bool:
        return self.server.replication.is_stale and not self.server.settings.flag("replica-serve-stale-data")

    def become_replica(self, replica: Replica) -> None:
        """It gets no more replies, which would pass for the stream."""
        self.connection.release()
        self.replica, self.silent_replies = replica, -1
        self.refresh()

    def refresh(self) -> None:
        """After a change to anything that decides what it may do."""
        only_listens = self.is_subscribed and not self.resp3
        self.is_restricted = self.needs_password or only_listens or bool(self.server.durability.refusal)
        self.is_restricted |= self.is_denied_stale_data or self.replica is not None
        is_special = bool(self.silent_replies or self.server.paused_until or not self.touches_keys)
        self.connection.configure(self, is_special=is_special)

    def admit(self, command: Command, argv: Sequence[bytes]) -> None:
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
        """For the settings that are `no`, `yes` or `local`."""
        value = self.server.settings[setting]
        return value == "yes" or (value == "local" and self.connection.is_local)
