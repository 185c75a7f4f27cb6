"""Declares what replication needs from the layers above it, which it may not import."""

from collections.abc import Sequence
from typing import Protocol

from rdbkit.client.sync import Position
from rdbkit.rdb.targets import Target
from server.config.settings import Settings
from server.config.tls import Contexts
from server.core.engine import Engine
from server.core.session import Session
from server.persistence.bookmarks import Bookmark
from server.persistence.manager import Persistence
from server.replication.feed import Feed


class _Durability(Protocol):
    @property
    def is_up_to_date(self) -> bool: ...

    def commit(self) -> None: ...


class _PubSub(Protocol):
    def publish(self, kind: bytes, channel: bytes, message: bytes) -> int: ...


class Host(Protocol):
    """This is the running server, which net/state.py implements."""

    settings: Settings
    engine: Engine
    persistence: Persistence
    tls: Contexts | None

    @property
    def durability(self) -> _Durability: ...

    @property
    def pubsub(self) -> _PubSub: ...

    @property
    def is_stopping(self) -> bool: ...

    def refresh_clients(self) -> None: ...

    def settle(self) -> None: ...


class Follower(Protocol):
    """The link to the primary reports to this interface, which roles.py implements."""

    feed: Feed
    session: Session
    is_between_transactions: bool
    primary_id: str | None

    @property
    def bookmark(self) -> Bookmark | None: ...

    def attached(
        self, position: Position, producer: Target | None, loaded: Engine | None, db: int
    ) -> None: ...

    def relay(self, data: bytes) -> None: ...

    def pass_on_message(self, db: int, argv: Sequence[bytes]) -> None: ...

    def forget_position(self) -> None: ...
