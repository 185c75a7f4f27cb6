"""Converts the whole source for the server, looks for conflicts, and only then writes."""

import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from rdbkit.inputs import Input, OnProgress
from rdbkit.protocol.connection import is_error
from rdbkit.rdb._records import Record
from rdbkit.rdb._visitor import Trait
from rdbkit.rdb.reader import Reader
from rdbkit.values import Extra, Function, Hash
from rdbtool.convert.choices import OnExisting
from rdbtool.convert.run import Converted, Plan, convert
from rdbtool.replay._restores import restore_commands
from rdbtool.replay.destination import Destination
from rdbtool.replay.staging import BUSY, EXPIRED, write_staged

_BATCHES_UNDER_WAY = 16


class Name(NamedTuple):
    db: int | None  # None for a function library
    key: bytes


class Rejection(NamedTuple):
    db: int | None
    key: bytes
    message: str


@dataclass
class Outcome:
    keys: int = 0
    libraries: int = 0
    expired: int = 0
    evicted: int = 0  # by the server meanwhile, of any keys
    conflicts: list[Name] = field(default_factory=list)
    errors: list[Rejection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@contextmanager
def prepared(
    reader: Reader, destination: Destination, plan: Plan, on_progress: OnProgress | None
) -> Iterator["Load"]:
    """The converted dataset waits in a temporary file."""
    with tempfile.TemporaryFile() as file:
        converted = convert(
            [reader], [file.write], replace(plan, target=destination.target), destination.now_ms()
        )
        file.seek(0)
        yield Load(
            Input(file, reader.source.name, on_progress),
            converted,
            destination,
            with_extras=not plan.selection.narrows,
        )


class Load:
    def __init__(
        self, dataset: Input, converted: Converted, destination: Destination, *, with_extras: bool
    ) -> None:
        self._dataset, self.converted, self._destination, self._with_extras = (
            dataset,
            converted,
            destination,
            with_extras,
        )
        self.outcome = Outcome()
        self._extras: list[Extra] = []
        self._functions: list[Function] = []
        self._under_way = deque[list[Record]]()

    def survey(self, policy: OnExisting) -> None:
        """Afterwards the outcome is what a write would give. It changes nothing."""
        destination, outcome, sizes = self._destination, self.outcome, dict[int, int | None]()
        for db, records in self._live_batches(self._extras):
            destination.select(db)
            if db not in sizes:
                sizes[db] = destination.connection.optional("DBSIZE")
            if destination.accepts_restores is None:
                destination.try_restore(records[0].key)
            if sizes[db] != 0:
                outcome.conflicts += (
                    Name(db, key) for key in destination.held([each.key for each in records])
                )
            outcome.keys += len(records)
        self._extras = self._extras * self._with_extras
        functions = [each for each in self._extras if isinstance(each, Function)]
        held = destination.libraries() if functions else {}
        self._functions = [each for each in functions if held.get(each.library) != each.source]
        outcome.conflicts += (Name(None, each.library) for each in self._functions if each.library in held)
        outcome.libraries = len(self._functions)
        for each in outcome.conflicts if policy is OnExisting.SKIP else ():
            outcome.keys -= each.db is not None
            outcome.libraries -= each.db is None
        modules = dict.fromkeys(each.module for each in self._extras if not isinstance(each, Function))
        outcome.warnings += (
            f"Module {name}'s own data is left out: no command carries it." for name in modules
        )

    def write(self, policy: OnExisting) -> None:
        """The outcome stays true if the connection is lost."""
        destination, outcome, replaces = self._destination, self.outcome, policy is OnExisting.REPLACE
        skipped, current_db = set(() if replaces else outcome.conflicts), None
        outcome.keys = outcome.expired = outcome.libraries = 0
        evicted = destination.evictions()
        for function in (each for each in self._functions if (None, each.library) not in skipped):
            reply = destination.connection.call("FUNCTION", "LOAD", *["REPLACE"] * replaces, function.source)
            outcome.libraries += not is_error(reply)
            outcome.errors += [Rejection(None, function.library, str(reply))] * is_error(reply)
        for db, records in self._live_batches([]):
            if db != current_db:
                self._collect(0)
                destination.select(current_db := db)
            records = [each for each in records if (db, each.key) not in skipped] if skipped else records
            limit = destination.largest_restore if destination.accepts_restores else 0
            commands, carried, others = restore_commands(records, destination.target.version, replaces, limit)
            destination.connection.send(commands)
            self._under_way.append(carried)
            self._collect(0 if others else _BATCHES_UNDER_WAY)
            for record, error in zip(
                others, write_staged(destination, others, replaces=replaces) if others else (), strict=True
            ):
                self._count(record, error)
        self._collect(0)
        outcome.evicted = destination.evictions() - evicted

    def _live_batches(self, extras: list[Extra]) -> Iterator[tuple[int, list[Record]]]:
        """RESTORE would answer OK to a key whose deadline has passed, and delete the one that is there."""
        for batch in (reader := Reader(self._dataset.reopened())).batches():
            records, now_ms = [each for each in batch if type(each) is Record], self._destination.now_ms()
            extras += (
                [each for each in batch if not isinstance(each, Record)] if len(records) < len(batch) else ()
            )
            live = [each for each in records if each.expires_at_ms is None or each.expires_at_ms > now_ms]
            if Trait.FIELD_TTL in reader.facts.traits:
                live = [each for each in live if _has_live_part(each, now_ms)]
            self.outcome.expired += len(records) - len(live)
            yield from ((db, list(group)) for db, group in groupby(live, attrgetter("db")))

    def _collect(self, most_under_way: int) -> None:
        receive = self._destination.connection.receive
        while len(self._under_way) > most_under_way:
            for record in self._under_way.popleft():
                if (reply := receive()) == b"OK":
                    self.outcome.keys += 1
                else:
                    self._count(record, str(reply))

    def _count(self, record: Record, error: str | None) -> None:
        if error is None:
            self.outcome.keys += 1
        elif error.startswith(BUSY):
            self.outcome.conflicts.append(Name(record.db, record.key))
        elif error == EXPIRED and record.expires_at_ms is not None:
            self.outcome.expired += 1
        else:
            self.outcome.errors.append(Rejection(record.db, record.key, error))


def _has_live_part(record: Record, now_ms: int) -> bool:
    if not record._packed.traits & Trait.FIELD_TTL:
        return True
    parts = (part for part in record._packed.parts() if isinstance(part, Hash))
    return any(part.expires_at_ms.get(name, now_ms + 1) > now_ms for part in parts for name in part.fields)
