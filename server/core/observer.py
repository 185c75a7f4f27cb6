"""Declares how the engine reports what commands do. With no observer, commands take a faster path."""

from collections.abc import Sequence

from server.core._dispatch import Caller, Command
from server.core.keyspace.database import Database, Event, Trace


class Observer:
    """It hears of each command in a transaction or a script too."""

    def before(self, session: Caller, command: Command, argv: Sequence[bytes]) -> None:
        """The command is about to run."""

    def after(self, session: Caller, command: Command, argv: Sequence[bytes], trace: Trace) -> None:
        """The command has run or failed, and `trace` is what it did to keys."""

    def unasked(self, db: Database, key: bytes, event: Event) -> None:
        """An expiry or an eviction has changed the key."""

    def swept(self) -> None:
        """Any key may have changed, by a flush, a swap or a full sync."""
