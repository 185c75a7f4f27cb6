"""Turns a log into a dataset, for start-up and for the tools alike. Nothing here changes a file."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof.flaws import LogDamage, wrong_arity
from rdbkit.aof.log import Log, Place
from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.errors import Error, Unsupported
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.targets import TARGETS
from rdbkit.text import printable
from server.core._dispatch import Command
from server.core.algorithms._numbers import parse_integer
from server.core.engine import Engine
from server.core.keyspace.database import Database
from server.core.registry import COMMANDS, WITHOUT_EFFECT, may_be_in_log
from server.core.replies import NO_SUCH_DATABASE, NOT_UNDERSTOOD, ReplyError
from server.core.session import Session
from server.persistence._replay import run_commands
from server.persistence.loading import load_rdb

if TYPE_CHECKING:
    from server.core.lua.running import Running

MAX_DATABASES = 1 << 17

_FRAMING = ("multi", "exec", "discard")  # every transaction that is replayed is known to be whole
_FLUSHES = ("flushall", "flushdb")
_LISTED_FAILURES = 1000
_RUNAWAY = "it was still running after"


class Failure(NamedTuple):
    """A command that ran into an error, which servers pass over."""

    place: Place
    db: int
    keys: list[bytes]
    message: str


class Replay:
    """Goes forward through the log in as many steps as the caller likes. Nothing expires meanwhile.

    The caller has set the engine's time. With `adds_databases`, there are as many as the log needs.
    """

    def __init__(self, engine: Engine, log: Log, *, adds_databases: bool = False) -> None:
        self.engine, self.log, self._adds_databases = engine, log, adds_databases
        self.ledger = Ledger()
        self.commands = self.failure_count = 0
        self.failures: list[Failure] = []
        self.skipped: Counter[bytes] = Counter()
        self.skipped_keys: dict[tuple[int, bytes], None] = {}
        self.last_flush: tuple[str, Place] | None = None
        self.has_idle_times = False
        self.script_seconds = 30.0
        self.time_ms: int | None = None  # of the last command that ran, or of the base
        self.time_is_exact = False
        self.session = Session(engine)
        self._part = -1
        self._scanner: Scanner | None = None

    @property
    def has_relative_deadlines(self) -> bool:
        """Redis 6.2 makes deadlines absolute for its log, but not for its replicas."""
        return self.engine.log_producer is TARGETS["redis-6.2"]

    def run_to(self, place: Place) -> None:
        """Raises LogDamage on the way. If it is one that a crash leaves, all before it has been run."""
        with self._replaying():
            while self._part <= place.part:
                if (scanner := self._scanner) is not None:
                    self._run(scanner, place)
                if self._part == place.part or self._part + 1 == len(self.log.parts):
                    return
                self._begin(self._part + 1)

    def pass_over(self, end: int) -> None:
        """Leaves out what comes before that offset in the present part, except its choice of database."""
        assert self._scanner is not None
        self._scanner.end = end
        self._scanner.skip_all()
        self.session.db = self.database(self._scanner.db)

    def database(self, number: int) -> Database:
        databases = self.engine.databases
        if number < len(databases):
            return databases[number]
        if number >= (MAX_DATABASES if self._adds_databases else len(databases)):
            hint = None if self._adds_databases else f"Set `databases {number + 1}` or more."
            raise Unsupported(f"there is no database {number}", hint=hint)
        databases += (Database(self.engine, each) for each in range(len(databases), number + 1))
        return databases[number]

    @contextmanager
    def _replaying(self) -> Iterator[None]:
        engine, shared = self.engine, self.engine.shared
        usual = shared.expires, shared.now_ms, engine.journal, engine.events, engine.watchdog
        shared.expires, engine.journal, engine.events, engine.watchdog = False, None, None, self._watch_script
        try:
            yield
        finally:
            shared.expires, shared.now_ms, engine.journal, engine.events, engine.watchdog = usual

    def _watch_script(self, running: "Running") -> None:
        running.started_at = running.started_at or time.monotonic()
        if time.monotonic() - running.started_at > self.script_seconds:
            running.stop_reason = ReplyError(f"{_RUNAWAY} {self.script_seconds:g} s")

    def _begin(self, index: int) -> None:
        part = self.log.parts[index]
        if part.replaces_all:
            self.engine.adopt(Engine(len(self.engine.databases)))
            self.engine.discarded.clear()
        if part.has_preamble:
            loader = load_rdb(self.engine, part.preamble(), self.ledger, self.database)
            self.has_idle_times |= loader.has_idle_times
            self.engine.shared.counts_uses |= self._adds_databases and loader.has_frequencies
            self.time_ms = part.created_at_ms
            self.time_is_exact = bool(self.time_ms and self.time_ms % 1000)
        self.engine.log_producer = self.log.producer_of(index)
        self._part, self._scanner, self.session.db = index, self.log.commands(index), self.database(0)

    def _run(self, scanner: Scanner, goal: Place) -> None:
        part, before = self.log.parts[self._part], scanner.commands
        sound = Place(self._part, part.survey.end)
        damage = self.log.damage_in(self._part) if goal > sound else None
        if damage is not None and not damage.flaw.is_left_by_a_crash:
            raise damage
        scanner.end = min(goal, sound).offset
        try:
            run_commands(scanner, self.engine, self.session, self)
        except Error as error:
            if not isinstance(error, LogDamage):
                error.path, error.offset = part.source.name, scanner.start
            raise
        if scanner.commands > before:
            self.commands += scanner.commands - before
            self.time_ms = None if scanner.time_ms < 0 else max(scanner.time_ms, self.time_ms or 0)
            self.time_is_exact = scanner.time_is_exact
        if damage is not None:
            raise damage

    def handling(self, scanner: Scanner) -> Command | Callable[[Scanner], None]:
        verb = scanner.verb
        if verb.is_skipped:
            return self._skip
        if (signature := verb.signature) is None:
            raise UnknownCommand(verb.name, "is unknown")
        if not signature.accepts(len(scanner.argv())):
            raise wrong_arity(verb.name, self.log.parts[self._part].source.name, scanner.start)
        name = signature.name
        if name in _FRAMING or name in WITHOUT_EFFECT:
            return lambda _: None
        if name == "cluster|flushslot":
            return COMMANDS["cluster"]
        if name not in COMMANDS:
            raise UnknownCommand(verb.name, "is not one that rdbkit can run")
        if not may_be_in_log(signature):
            raise UnknownCommand(verb.name, "has no place in a log")
        return partial(self._flush, COMMANDS[name]) if name in _FLUSHES else COMMANDS[name]

    def _skip(self, scanner: Scanner) -> None:
        self.skipped[scanner.verb.name] += 1
        self.skipped_keys.update(dict.fromkeys((scanner.db, key) for key in scanner.written_keys()))

    def _flush(self, command: Command, scanner: Scanner) -> None:
        self._call(scanner, command)
        self.engine.discarded.clear()
        self.last_flush = command.name.upper(), Place(self._part, scanner.start)

    def _call(self, scanner: Scanner, command: Command) -> None:
        if type(reply := self.engine.call(self.session, command, scanner.argv())) is ReplyError:
            self.failed(scanner, command, reply)

    def failed(self, scanner: Scanner, command: Command, error: ReplyError) -> None:
        if error.line == NO_SUCH_DATABASE:
            operands = scanner.argv()[1 if command.name in ("select", "swapdb") else 2 :]
            numbers = [parse_integer(word) or 0 for word in operands[command.name == "copy" :]]
            if max(numbers) >= len(self.engine.databases):
                self.database(max(numbers))
                return self._call(scanner, command)
        message = printable(error.line[:200])
        if error.line.startswith((*NOT_UNDERSTOOD, f"ERR {_RUNAWAY}".encode())):
            refusal = UnknownCommand(scanner.verb.name, f"cannot be replayed: {message}")
            position = self.log.position(Place(self._part, scanner.start))
            refusal.hint = f"To leave out just this one: `aoftool replay --skip {position}`."
            raise refusal
        self.failure_count += 1
        if len(self.failures) < _LISTED_FAILURES:
            place = Place(self._part, scanner.start)
            self.failures.append(Failure(place, scanner.db, scanner.written_keys(), message))
        return None
