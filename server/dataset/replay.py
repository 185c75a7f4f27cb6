"""Turns an AOF into a dataset, for start-up and for the tools alike. Nothing here changes a file."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof.flaws import LogDamage, wrong_arity
from rdbkit.aof.log import Log, Place
from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.errors import Error
from rdbkit.protocol.reach import FLUSHES, KeyName, named_databases
from rdbkit.rdb.modules.definitions import after_flush
from rdbkit.rdb.targets import TARGETS, Target
from server.core._dispatch import Command
from server.core.engine import Engine
from server.core.keyspace.database import Trace
from server.core.registry import COMMANDS
from server.core.replies import ReplyError
from server.core.state import ScriptStatus
from server.dataset._replay import run_commands
from server.dataset.contents import Dataset
from server.dataset.logged_commands import NO_SUCH_DATABASE, RUNAWAY_SCRIPT, command_to_run, harmless_failure

_FRAMING = ("multi", "exec", "discard")  # Only whole transactions are replayed.
_CHANGES = ("changed", "removed", "timed")
_LISTED_FAILURES = 1000


class Failure(NamedTuple):
    """Describes a command that failed with an error which servers ignore."""

    place: Place
    db: int
    keys: list[bytes]
    message: str


class Replay(Dataset):
    """This dataset moves forward through an AOF, in as many steps as the caller likes.

    Nothing expires while a step runs.
    """

    def __init__(self, log: Log, engine: Engine | None = None, *, now_ms: int = 0) -> None:
        super().__init__(engine, now_ms=now_ms)
        self.log = log
        self.commands = self.failure_count = 0
        self.failures: list[Failure] = []
        self.skipped_keys: dict[tuple[int, bytes], None] = {}
        self.script_seconds = 30.0
        self._part = -1
        self._scanner: Scanner | None = None

    @property
    def producer(self) -> Target | None:
        """Returns the real server that wrote the current part, if the AOF shows it."""
        return self._engine.log_producer

    @property
    def has_relative_deadlines(self) -> bool:
        """Redis 6.2 turns TTLs into absolute times for its AOF, but not for its replicas."""
        return self.producer is TARGETS["redis-6.2"]

    def run_to(self, place: Place) -> None:
        """Raises LogDamage at any damage. For a torn tail, all earlier commands have run by then."""
        with self._replaying():
            while self._part <= place.part:
                if (scanner := self._scanner) is not None:
                    self._run(scanner, place)
                if self._part == place.part or self._part + 1 == len(self.log.parts):
                    return
                self._begin(self._part + 1)

    def run_and_watch(self, place: Place) -> tuple[list[KeyName], frozenset[int]]:
        """Runs up to `place`. Returns the changed keys, and the databases that were flushed or swapped."""
        engine, trace = self._engine, Trace()
        tables = [db.keys for db in engine.databases]
        engine.shared.trace = trace
        self.run_to(place)
        engine.shared.trace = None
        written = {(db.number, key): None for touch, db, key in trace if touch in _CHANGES}
        # A flush or a swap gives a database another table.
        swept = (number for number, table in enumerate(tables) if engine.databases[number].keys is not table)
        return list(written), frozenset(swept)

    @contextmanager
    def _replaying(self) -> Iterator[None]:
        engine, shared = self._engine, self._engine.shared
        usual = shared.expires, shared.now_ms, engine.journal, engine.observers, engine.watchdog
        shared.expires, engine.journal, engine.observers, engine.watchdog = (
            False,
            None,
            None,
            self._watch_script,
        )
        try:
            yield
        finally:
            shared.expires, shared.now_ms, engine.journal, engine.observers, engine.watchdog = usual

    def _watch_script(self, running: ScriptStatus) -> None:
        running.started_at = running.started_at or time.monotonic()
        if time.monotonic() - running.started_at > self.script_seconds:
            running.stop_reason = ReplyError(f"{RUNAWAY_SCRIPT} {self.script_seconds:g} s")

    def _begin(self, index: int) -> None:
        if self.log.parts[index].replaces_all:
            self.clear()
        if (snapshot := self.log.snapshot(index)) is not None:
            self.load(snapshot)
        self._engine.log_producer = self.log.producer_of(index)
        self._part, self._scanner, self._session.db = index, self.log.commands(index), self._database(0)

    def _run(self, scanner: Scanner, goal: Place) -> None:
        part, before = self.log.parts[self._part], scanner.commands
        sound = Place(self._part, part.survey.end)
        damage = self.log.damage_in(self._part) if goal > sound else None
        if damage is not None and not damage.flaw.is_left_by_a_crash:
            raise damage
        scanner.end = min(goal, sound).offset
        try:
            self._execute(scanner)
        except Error as error:
            if not isinstance(error, LogDamage):
                error.path, error.offset = part.source.name, scanner.start
            raise
        self.commands += scanner.commands - before
        if damage is not None:
            raise damage

    def _execute(self, scanner: Scanner) -> None:
        run_commands(scanner, self._engine, self._session, self)

    def select(self, db: int) -> None:
        self._session.db = self._database(db)

    def handling(self, scanner: Scanner) -> Command | Callable[[Scanner], None]:
        verb = scanner.verb
        if verb.is_skipped:
            return self._skip
        if (signature := verb.signature) and not signature.accepts(len(scanner.argv())):
            raise wrong_arity(verb.name, self.log.parts[self._part].source.name, scanner.start)
        if signature and signature.name == "cluster|flushslot":
            return COMMANDS["cluster"]
        if (signature and signature.name in _FRAMING) or not (
            command := command_to_run(verb.name, signature)
        ):
            return lambda _: None
        return partial(self._flush, command) if command.name in FLUSHES else command

    def _skip(self, scanner: Scanner) -> None:
        self.skipped_keys.update(dict.fromkeys((scanner.db, key) for key in scanner.written_keys()))

    def _flush(self, command: Command, scanner: Scanner) -> None:
        self._call(scanner, command)
        self._engine.discarded.clear()
        self.module_data = after_flush(self.module_data)

    def _call(self, scanner: Scanner, command: Command) -> None:
        if type(reply := self._engine.call(self._session, command, scanner.argv())) is ReplyError:
            self.failed(scanner, command, reply)

    def failed(self, scanner: Scanner, command: Command, error: ReplyError) -> None:
        if error.line == NO_SUCH_DATABASE:
            highest = max(named_databases(command.name, scanner.argv()), default=0)
            if highest >= self.database_count:
                self._database(highest)
                self._call(scanner, command)
                return
        place = Place(self._part, scanner.start)
        try:
            message = harmless_failure(scanner.verb.name, error)
        except UnknownCommand as refusal:
            refusal.hint = f"To leave out just this one: `aoftool replay --skip {self.log.position(place)}`."
            refusal.remedy = None  # The name is known, and skipping every such command would lose data.
            raise
        self.failure_count += 1
        if len(self.failures) < _LISTED_FAILURES:
            self.failures.append(Failure(place, scanner.db, scanner.written_keys(), message))
