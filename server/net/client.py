"""A session that has a connection."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from server.core._dispatch import Command
from server.core.replies import ReplyError
from server.core.session import Session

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

    def refresh(self) -> None:
        """After a change to anything that decides what it may do."""
        only_listens = self.is_subscribed and not self.resp3
        self.is_restricted = self.needs_password or only_listens or bool(self.server.durability.refusal)
        is_special = bool(self.silent_replies or self.server.paused_until or not self.touches_keys)
        self.connection.configure(self, is_special=is_special)

    def admit(self, command: Command, argv: Sequence[bytes]) -> None:
        if self.needs_password and "no_auth" not in command.signature.flags:
            raise ReplyError("Authentication required.", "NOAUTH")
        if self.is_subscribed and not self.resp3 and command.name not in _WHILE_SUBSCRIBED:
            allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET"
            raise ReplyError(f"Can't execute '{command.name}': only {allowed} are allowed in this context")
        if self.server.durability.refusal:
            self.server.durability.admit(self, command, argv)

    def may_use(self, setting: str) -> bool:
        """For the settings that are `no`, `yes` or `local`."""
        value = self.server.settings[setting]
        return value == "yes" or (value == "local" and self.connection.is_local)
