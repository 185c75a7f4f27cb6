"""Holds the state of one client that commands can see."""

from collections.abc import Collection, Sequence

from server.core._dispatch import Caller, Command
from server.core.keyspace.database import Database
from server.core.replies import Reply
from server.core.state import EngineState


class Session(Caller):
    def __init__(self, engine: EngineState) -> None:
        self.engine = engine
        self.shared = engine.shared
        self.db = engine.databases[0]
        self.queue = None  # This is a list between MULTI and EXEC.
        self.queued_bytes = 0
        self.queue_is_spoiled = False
        self.watched: set[tuple[Database, bytes]] = set()
        self.watch_failed = False
        self.is_asking = self.reads_replica = False  # ASKING and READONLY set these, in a cluster.

    @property
    def now_ms(self) -> int:
        """The time stands still during a command, and during a whole transaction."""
        return self.shared.now_ms

    @property
    def is_replaying(self) -> bool:
        """An AOF can hold some forms of commands that a client may not send."""
        return not self.shared.expires

    def is_replaying_log_of(self, *families_or_targets: str) -> bool:
        """Servers run a few commands differently, so an AOF is replayed as its own server meant it."""
        producer = self.engine.log_producer
        return (
            producer is not None
            and self.is_replaying
            and (producer.name in families_or_targets or producer.family in families_or_targets)
        )

    def has_passed(self, deadline_ms: int) -> bool:
        """Returns False during a replay, because the AOF has its own deletion for whatever expired."""
        return deadline_ms <= self.shared.now_ms and self.shared.expires

    def log_as(self, *argv: bytes | int) -> None:
        """Logs this effect in place of the command that was sent. It can be called several times.

        Without this call, a command is logged as sent if it changed anything. A command must call this if its
        effect depends on the clock, on chance or on blocking.
        """
        self.engine.is_logged = True
        if self.engine.journal is not None:
            self.engine.record(self.db, [b"%d" % word if isinstance(word, int) else word for word in argv])

    def expire_at(self, key: bytes, deadline_ms: int) -> None:
        """Sets the expiry time of an existing key, or deletes the key if that time has passed."""
        if self.has_passed(deadline_ms):
            self.db.remove(key)
            self.log_as(b"DEL", key)
        else:
            self.db.set_deadline(key, deadline_ms)
            self.log_as(b"PEXPIREAT", key, deadline_ms)

    def admit(self, command: Command, argv: Sequence[bytes]) -> None:
        """Raises ReplyError if this client may not run the command now. It is called if `is_restricted`."""

    def admit_script(self, flags: Collection[bytes] | None) -> None:
        """Works like `admit`, for a script with these flags that is about to start."""

    def call_queued(self, command: Command, argv: Sequence[bytes]) -> Reply:
        """EXEC runs each command through this if `is_restricted`."""
        return self.engine.call(self, command, argv)

    def may_run(self, command: Command, argv: Sequence[bytes]) -> bool:
        return True

    def may_read_any_key(self, name: str, arguments: Sequence[bytes]) -> bool:
        """A command must ask this before it reads keys that its arguments do not name."""
        return True

    def unwatch(self) -> None:
        for db, key in self.watched:
            db.watchers[key].discard(self)
            if not db.watchers[key]:
                del db.watchers[key]
        self.watched.clear()
        self.watch_failed = False

    def end_transaction(self) -> None:
        self.queue, self.queued_bytes, self.queue_is_spoiled = None, 0, False
        self.unwatch()
