"""Runs commands against the databases, and reports their effects."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import server.core.commands  # noqa: F401
from rdbkit.rdb.targets import Target
from rdbkit.values import ModuleAux
from server.core._dispatch import Command, Dispatcher
from server.core.algorithms._table import TimedTable
from server.core.keyspace._store import Shared
from server.core.keyspace.database import Database
from server.core.keyspace.events import Trace
from server.core.keyspace.eviction import Evictor
from server.core.keyspace.slot_index import SlotIndex
from server.core.lua.libraries import Libraries
from server.core.lua.scripts import Scripts
from server.core.registry import BY_SPELLING, find_command
from server.core.replies import Reply, ReplyError, Status, out_of_memory, wrong_arity
from server.core.session import Session
from server.core.types.base import STRING_OVERHEAD

if TYPE_CHECKING:
    from server.core.lua.running import Running

Effect: TypeAlias = tuple[int, Sequence[bytes]]  # a database's number, and a command
Journal: TypeAlias = Callable[
    [list[Effect]], None
]  # the effects in one call belong together, as a transaction

QUEUED = Status(b"QUEUED")
_NEVER_QUEUED = frozenset({"exec", "discard", "multi", "watch", "quit", "reset"})

log = logging.getLogger("rdbserver")


class Engine(Dispatcher):
    """The caller keeps `shared.now_ms` current, and clears `shared.expires` while it replays a log.

    `ready` has the changed keys that clients wait for, in order. `journal` gets each command's effects.
    """

    def __init__(self, databases: int = 16, seed: int | None = None) -> None:
        super().__init__(Shared(), BY_SPELLING)
        self.databases = [Database(self, number) for number in range(databases)]
        self.chance = random.Random(seed)
        self.evictor = Evictor(self)
        self.libraries = Libraries()
        self.scripts = Scripts()
        self.running: Running | None = None
        self.watchdog: Callable[[Running], None] | None = None  # looks at it often, and can stop it
        self.is_replica = False
        self._journals: dict[str, Journal] = {}
        self.module_data: list[ModuleAux] = []  # only kept, to be saved again
        self.log_producer: Target | None = None  # of the log being replayed, if known and not rdbserver
        self.slot_index: SlotIndex | None = None
        self.alarms: dict[tuple[Database, bytes], int] = {}  # when the clients that wait for a key try again
        self.on_flush_all: Callable[[Session], None] | None = None
        self.max_string_bytes = 512 << 20
        self.counters: Counter[str] = Counter()
        self.discarded: list[TimedTable] = []  # flushed, and yet to be freed

    def set_journal(self, name: str, journal: Journal | None) -> None:
        """The log and the replicas get the same effects."""
        if self._journals.get(name) == journal:
            return
        self._journals = {each: kept for each, kept in (self._journals | {name: journal}).items() if kept}
        journals = list(self._journals.values())

        def to_all(effects: list[Effect]) -> None:
            for each in journals:
                each(effects)

        self.journal = to_all if len(journals) > 1 else next(iter(journals), None)

    def run_with_events(self, command: Command, session: Session, argv: Sequence[bytes]) -> Reply:
        outer, self.shared.trace = self.shared.trace, (trace := Trace())
        try:
            return command.handler(session, *argv[command.words :])
        finally:
            self.shared.trace = outer
            if trace and self.events is not None:
                self.events.after(command, argv, trace)

    def refuse_writes(self) -> None:
        """If a replica, or a primary with too few of them, must."""
        if self.write_refusal is not None:
            raise ReplyError.of_line(self.write_refusal)

    def execute_with_checks(self, session: Session, argv: Sequence[bytes]) -> Reply:
        session.last_command = None
        try:
            session.last_command = command = find_command(argv)
            if not command.signature.accepts(len(argv)):
                raise wrong_arity(command.name)
            self._admit(session, command, argv)
        except ReplyError as error:
            return self.reject(session, session.last_command, error.with_traceback(None))
        if session.queue is None or command.name in _NEVER_QUEUED:
            return self.call(session, command, argv)
        session.queue.append((command, argv))
        session.queued_bytes += sum(map(len, argv)) + STRING_OVERHEAD * (len(argv) + 4)
        return QUEUED

    def failure(self, command: Command, error: Exception) -> ReplyError:
        command.failed += 1
        if isinstance(error, ReplyError):
            return error.with_traceback(None)  # which would keep the arguments alive in a cycle
        log.error("%s failed unexpectedly", command.name.upper(), exc_info=error)
        return ReplyError(
            f"internal error in '{command.name}' ({type(error).__name__}); see the server's log"
        )

    def adopt(self, other: "Engine") -> None:
        """Take over its data in place of ours."""
        for db, loaded in zip(self.databases, other.databases, strict=True):
            db.notify_all(loaded)
            self.discarded += filter(len, db.detach())
            db.exchange(loaded)
        self.shared.weight, self.libraries, self.module_data = (
            other.shared.weight,
            other.libraries,
            other.module_data,
        )

    def dismantle(self) -> None:
        """Its databases refer back to it, and nothing collects cycles."""
        for db in self.databases:
            db.detach()

    def _admit(self, session: Session, command: Command, argv: Sequence[bytes]) -> None:
        session.admit(command, argv)
        queue = session.queue
        if queue is not None and "no_multi" in command.signature.flags:
            raise ReplyError("Command not allowed inside a transaction")
        if command.writes or (command.name == "exec" and any(queued.writes for queued, _ in queue or ())):
            self.refuse_writes()
        if self.evictor.is_over and not self.evictor.make_room():
            needs_memory = command.needs_memory
            if queue is not None and command.name == "exec":
                needs_memory = any(queued.needs_memory for queued, _ in queue)
            elif queue is not None:  # the queue itself takes memory
                needs_memory = command.name not in ("discard", "quit", "reset")
            if needs_memory:
                raise out_of_memory()

    def reject(self, session: Session, command: Command | None, error: ReplyError) -> ReplyError:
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
