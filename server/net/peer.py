"""Holds what the rest of the server sees of a client. client.py adds what needs the whole server."""

from abc import abstractmethod

from server.access.user import User
from server.core.session import Session
from server.core.state import EngineState
from server.net.caching import Caching
from server.net.link import Link
from server.replication.replica import Introduction, Replica


class Peer(Session):
    user: User

    def __init__(self, engine: EngineState, connection: Link, id: int) -> None:
        super().__init__(engine)
        self.connection, self.id, self.name = connection, id, b""
        self.library = {"lib-name": b"", "lib-ver": b""}
        # pubsub.py explains the three kinds.
        self.subscriptions: dict[bytes, dict[bytes, None]] = {b"": {}, b"p": {}, b"s": {}}
        self.introduction = Introduction()
        self.caching: Caching | None = None
        self.is_monitor = False
        self.is_authenticated = self.touches_keys = self.can_be_evicted = True
        self.silent_replies = 0  # This many replies are left out, or all if it is negative.

    @property
    def replica(self) -> Replica | None:
        return self.connection.replica

    @property
    def speaks_resp3(self) -> bool:
        """Unlike `resp3`, this is the connection's protocol even while the client runs a script."""
        running = self.engine.running
        return running.is_caller_resp3 if running is not None and running.session is self else self.resp3

    @property
    def is_subscribed(self) -> bool:
        return any(self.subscriptions.values())

    @property
    def kind(self) -> str:
        """Returns the client's class, as `client-output-buffer-limit` names it."""
        return "slave" if self.replica else "pubsub" if self.is_subscribed else "normal"

    def skip_reply(self) -> None:
        if self.silent_replies > 0:
            self.silent_replies -= 1
        self.refresh()

    @abstractmethod
    def refresh(self) -> None:
        """Call it after a change to anything that decides what the client may do."""
