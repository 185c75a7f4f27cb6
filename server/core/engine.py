"""Runs commands against the databases, and reports their effects."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import server.core.commands  # noqa: F401
from server.core._store import Shared
from server.core._table import TimedTable
from server.core.database import Database
from server.core.eviction import Evictor
from server.core.libraries import Libraries
from server.core.registry import Command, find_command
from server.core.replies import Reply, ReplyError, Status
from server.core.session import Session
from server.core.types.base import STRING_OVERHEAD

Effect: TypeAlias = tuple[int, list[bytes]]  # a database's number, and a command
Journal: TypeAlias = Callable[
    [list[Effect]], None
]  # the effects in one call belong together, as a transaction

QUEUED = Status(b"QUEUED")
_NEVER_QUEUED = frozenset({"exec", "discard", "multi", "watch", "quit", "reset"})

log = logging.getLogger("rdbserver")


class Engine:
    """The caller keeps `shared.now_ms` current, and clears `shared.expires` while it replays a log."""

    def __init__(self, databases: int = 16, seed: int | None = None) -> None:
        self.shared = Shared()
        self.databases = [Database(self, number) for number in range(databases)]
        self.chance = random.Random(seed)
        self.evictor = Evictor(self)
        self.libraries = Libraries()
        self.scripts: dict[bytes, bytes] = {}
        self.max_string_bytes = 512 << 20
        self.counters: Counter[str] = Counter()
        self.ready: dict[tuple[Database, bytes], None] = {}  # changed keys that clients wait for, in order
        self.discarded: list[TimedTable] = []  # flushed, and yet to be freed
        self.journal: Journal | None = None
        self.effects: list[Effect] = []
        self.is_logged = False  # whether the running command has said how it is to be logged

    def execute(self, session: Session, argv: Sequence[bytes]) -> Reply:
        """A ReplyError is returned, not raised. A Block is the caller's to deal with."""
        return self.submit(session, argv)[1]

    def submit(self, session: Session, argv: Sequence[bytes]) -> tuple[Command | None, Reply]:
        """Also returns the command, if it was run."""
        command = None
        try:
            command = find_command(argv)
            self._admit(session, command)
        except ReplyError as error:
            return None, self._reject(session, command, error.with_traceback(None))
        else:
            if session.queue is not None and command.name not in _NEVER_QUEUED:
                session.queue.append((command, argv))
                session.queued_bytes += sum(map(len, argv)) + STRING_OVERHEAD * (len(argv) + 4)
                return None, QUEUED
            return command, self.call(session, command, argv)
        finally:
            self.commit()

    def call(self, session: Session, command: Command, argv: Sequence[bytes]) -> Reply:
        """Run a command that has been admitted. Its effects wait for `commit`."""
        changes, db = self.shared.changes, session.db
        self.is_logged = False
        command.calls += 1
        try:
            reply = command.handler(session, *argv[command.words :])
        except Exception as error:
            reply = self.failure(command, error)
        if self.shared.changes != changes and not self.is_logged:
            self.record(db, argv)
        return reply

    def failure(self, command: Command, error: Exception) -> ReplyError:
        command.failed += 1
        if isinstance(error, ReplyError):
            return error.with_traceback(None)  # which would keep the arguments alive in a cycle
        log.error("%s failed unexpectedly", command.name.upper(), exc_info=error)
        return ReplyError(
            f"internal error in '{command.name}' ({type(error).__name__}); see the server's log"
        )

    def record(self, db: Database, argv: Sequence[bytes | int]) -> None:
        if self.journal is not None:
            self.effects.append(
                (db.number, [b"%d" % word if isinstance(word, int) else word for word in argv])
            )

    def commit(self) -> None:
        if self.effects and self.journal is not None:
            effects, self.effects = self.effects, []
            self.journal(effects)

    def _admit(self, session: Session, command: Command) -> None:
        session.admit(command)
        queue = session.queue
        if queue is not None and "no_multi" in command.signature.flags:
            raise ReplyError("Command not allowed inside a transaction")
        if self.evictor.limit and not self.evictor.make_room():
            needs_memory = command.needs_memory
            if queue is not None and command.name == "exec":
                needs_memory = any(queued.needs_memory for queued, _ in queue)
            elif queue is not None:  # the queue itself takes memory
                needs_memory = command.name not in ("discard", "quit", "reset")
            if needs_memory:
                raise ReplyError("command not allowed when used memory > 'maxmemory'.", "OOM")

    def _reject(self, session: Session, command: Command | None, error: ReplyError) -> ReplyError:
        session.queue_is_spoiled = session.queue is not None
        if command is None:
            return error
        command.rejected += 1
        if command.name != "exec":
            return error
        session.end_transaction()
        return ReplyError(
            b"Transaction discarded because of: " + error.line.removeprefix(b"ERR "), "EXECABORT"
        )
