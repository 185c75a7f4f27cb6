"""Loads one server's share of a dataset: it looks for conflicts, writes keys, and follows redirections."""

import time
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from rdbkit.client.connection import is_error, packed_command
from rdbkit.io.inputs import Input
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader
from rdbkit.values import Extra, Function, Hash
from rdbtool.load._restores import restore_commands
from rdbtool.load.cluster import Cluster
from rdbtool.load.destination import Destination
from rdbtool.load.memory_gauge import Gauge
from rdbtool.load.staging import BUSY, EXPIRED, write_staged

_BATCHES_UNDER_WAY = 16
_ELSEWHERE_OR_LATER = ("MOVED ", "ASK ", "TRYAGAIN ", "CLUSTERDOWN ")
_RETRY_SECONDS = 0.05
_ASKING = packed_command(("ASKING",))


class Name(NamedTuple):
    db: int | None  # This is None for a function library.
    key: bytes


class Rejection(NamedTuple):
    db: int | None
    key: bytes
    message: str


@dataclass
class Outcome:
    keys: int = 0
    libraries: set[bytes] = field(default_factory=set)
    expired: int = 0
    evicted: int = 0  # This counts all keys that the server evicted meanwhile, ours or not.
    redirected: int = 0
    is_out_of_memory: bool = False  # A server has refused a key with an OOM error.
    is_stopped: bool = False  # The load was stopped for lack of memory before all keys were sent.
    conflicts: list[Name] = field(default_factory=list)
    errors: list[Rejection] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Delivery:
    """`siblings` are all the deliveries of a load, which add to one outcome."""

    _gauge: Gauge

    def __init__(
        self,
        dataset: Input,
        destination: Destination,
        cluster: Cluster | None,
        outcome: Outcome,
        siblings: Sequence["Delivery"],
        *,
        replaces: bool,
    ) -> None:
        self.dataset, self.destination, self._cluster = dataset, destination, cluster
        self._outcome, self._siblings, self._replaces = outcome, siblings, replaces
        self.has_keys, self.conflicts = False, list[Name]()  # The survey sets these.
        self._functions: list[Function] = []
        self._under_way = deque[tuple[list[Record], int]]()  # Each batch comes with the size of its commands.
        # Without INFO, these are the expiry times of the keys that were written.
        self._unwatched: dict[int, array[int]] = {}
        self._bounced: list[tuple[Record, str]] = []

    def survey(self, *, with_extras: bool) -> None:
        destination, outcome, extras = self.destination, self._outcome, list[Extra]()
        sizes: dict[int, int | None] = {}
        for db, records in self._counted_batches(extras):
            destination.select(db)
            if db not in sizes:
                sizes[db] = destination.connection.optional("DBSIZE")
            if destination.accepts_restores is None:
                destination.try_restore(records[0].key)
            if sizes[db] != 0 or (self._cluster and self._cluster.is_migrating):
                self.conflicts += (Name(db, key) for key in self._held(db, [each.key for each in records]))
            outcome.keys += len(records)
            self.has_keys = True
        outcome.conflicts += self.conflicts
        self._keep_all_awake()
        functions = [each for each in extras if with_extras and isinstance(each, Function)]
        held = destination.libraries() if functions else {}
        self._functions = [each for each in functions if held.get(each.library) != each.source]
        outcome.conflicts += (Name(None, each.library) for each in self._functions if each.library in held)
        outcome.libraries |= {each.library for each in self._functions}

    def begin_writing(self) -> None:
        self.destination.wake()
        self.destination.line.is_bound = True  # A server that has restarted may have lost what we wrote.
        self._gauge = Gauge(self.destination.connection)

    def write(self, skipped: set[Name], *, may_evict: bool) -> Iterator[None]:
        """Yields after sending each batch, while the server is still working on it."""
        destination, outcome = self.destination, self._outcome
        self._keep_all_awake()
        for function in (each for each in self._functions if (None, each.library) not in skipped):
            reply = destination.connection.call(
                "FUNCTION", "LOAD", *(["REPLACE"] if self._replaces else []), function.source
            )
            if is_error(reply):
                outcome.errors.append(Rejection(None, function.library, str(reply)))
            else:
                outcome.libraries.add(function.library)
        for db, records in self._counted_batches([]):
            records = [each for each in records if (db, each.key) not in skipped] if skipped else records
            if not records:
                continue
            if db != destination.db:
                self._collect(0)
                destination.select(db)
            commands, carried, others = self._commands(destination, records)
            size = len(commands) + sum(len(each._packed.body) for each in others)
            if not self._may_send(size, may_evict=may_evict):
                outcome.is_stopped = True
                break
            destination.connection.send(commands + self._gauge.questions)
            self._under_way.append((carried, len(commands)))
            self._collect(0 if others else _BATCHES_UNDER_WAY)
            if others:
                self._stage(destination, others)
                self._read_gauge(size - len(commands))
            self._follow_bounced()
            yield
        self._collect(0)
        self._follow_bounced()

    def count_evictions(self) -> None:
        """Counts evictions after the last write.

        Without INFO, the keys that are missing are counted instead.
        """
        destination = self.destination
        destination.wake()
        self._read_gauge()
        for db, deadlines in self._unwatched.items():
            destination.select(db)
            if (held := destination.connection.optional("DBSIZE")) is not None:
                now_ms = destination.now_ms()
                self._outcome.evicted += max(sum(not each or each > now_ms for each in deadlines) - held, 0)

    def live_batches(self) -> Iterator[tuple[int, list[Record]]]:
        return (each for live, _ in self._batches([]) for each in _by_database(live))

    def _may_send(self, size: int, *, may_evict: bool) -> bool:
        """Keeps fewer batches in flight as memory runs out, so that the load can be stopped in time."""
        gauge, outcome = self._gauge, self._outcome
        while self._under_way and not gauge.surely_takes(size + sum(each for _, each in self._under_way)):
            if may_evict and outcome.evicted:
                break
            self._collect(len(self._under_way) - 1)
        if outcome.is_stopped or outcome.is_out_of_memory:
            return False
        return may_evict or (not outcome.evicted and gauge.takes(size))

    def _read_gauge(self, batch_bytes: int = 0) -> None:
        self.destination.connection.send(self._gauge.questions)
        self._take_reading(batch_bytes)

    def _take_reading(self, batch_bytes: int) -> None:
        self._outcome.evicted += self._gauge.take_answers(self.destination.connection, batch_bytes)

    def _keep_all_awake(self) -> None:
        """Keeps connections open that are idle during another server's turn, or while keys are skipped."""
        for each in self._siblings:
            if each.destination.line.is_idle:
                each._collect(0)
                each.destination.wake()

    def _held(self, db: int, keys: list[bytes]) -> Iterator[bytes]:
        """Yields the keys that exist.

        A key that moves again is left to the write, which never overwrites unasked.
        """
        connection, cluster = self.destination.connection, self._cluster
        if cluster is None and not connection.require("EXISTS", *keys):
            return
        for key, reply in zip(keys, connection.call_all(("EXISTS", key) for key in keys), strict=True):
            if cluster is not None and is_error(reply) and (detour := cluster.detour(str(reply))):
                detour[0].select(db)
                reply = detour[0].connection.call_all([("ASKING",), ("EXISTS", key)])[1]
            if is_error(reply) and not str(reply).startswith(_ELSEWHERE_OR_LATER):
                connection.refuse("EXISTS", str(reply))
            if reply == 1:
                yield key

    def _counted_batches(self, extras: list[Extra]) -> Iterator[tuple[int, list[Record]]]:
        for live, expired in self._batches(extras):
            self._outcome.expired += expired
            yield from _by_database(live)

    def _batches(self, extras: list[Extra]) -> Iterator[tuple[list[Record], int]]:
        """Leaves out expired keys, because RESTORE would answer OK to one and delete the server's key of that
        name.
        """
        for batch in (reader := Reader(self.dataset.reopened())).batches():
            records, now_ms = [each for each in batch if type(each) is Record], self.destination.now_ms()
            if len(records) < len(batch):
                extras += (each for each in batch if not isinstance(each, Record))
            live = [each for each in records if each.expires_at_ms is None or each.expires_at_ms > now_ms]
            if Trait.FIELD_TTL in reader.facts.traits:
                live = [each for each in live if _has_live_part(each, now_ms)]
            self._keep_all_awake()
            yield live, len(records) - len(live)

    def _commands(self, to: Destination, records: list[Record]) -> tuple[bytes, list[Record], list[Record]]:
        limit = to.largest_restore if self.destination.accepts_restores else 0
        return restore_commands(records, self.destination.target.version, self._replaces, limit)

    def _stage(self, to: Destination, records: list[Record]) -> None:
        errors = write_staged(to, records, replaces=self._replaces) if records else []
        for record, error in zip(records, errors, strict=True):
            self._count(record, error)
        if to is self.destination and self._gauge.is_blind:
            self._remember(record for record, error in zip(records, errors, strict=True) if error is None)

    def _remember(self, written: Iterable[Record]) -> None:
        for record in written:
            if not record._packed.traits & Trait.FIELD_TTL:  # Such a key can vanish when its fields expire.
                self._unwatched.setdefault(record.db, array("q")).append(record.expires_at_ms or 0)

    def _collect(self, most_under_way: int) -> None:
        while len(self._under_way) > most_under_way:
            records, size = self._under_way.popleft()
            written = self._take_replies(records, self.destination.connection.receive)
            self._take_reading(size)
            if self._gauge.is_blind:
                self._remember(written)

    def _take_replies(self, records: Sequence[Record], receive: Callable[[], object]) -> list[Record]:
        """Returns the records that were written."""
        written = []
        for record in records:
            if (reply := receive()) == b"OK":
                self._outcome.keys += 1
                written.append(record)
            else:
                self._count(record, str(reply))
        return written

    def _follow_bounced(self) -> None:
        """A key that must be built by several commands waits until its slot's migration is over."""
        if self._cluster is None or not self._bounced:
            return
        self._collect(0)
        self._outcome.redirected += len(self._bounced)
        deadline, rounds = time.monotonic() + self._cluster.patience_seconds, 0
        while self._bounced and time.monotonic() < deadline:
            time.sleep(_RETRY_SECONDS if rounds > 1 else 0)
            self._keep_all_awake()
            groups: dict[tuple[Destination, bool, int], list[Record]] = {}
            for record, reply in self._bounced:
                detour = self._cluster.detour(reply) or (self.destination, False)
                groups.setdefault((*detour, record.db), []).append(record)
            self._bounced, rounds = [], rounds + 1
            for (to, asks, db), records in groups.items():
                self._resend(to, db, records, asks=asks)
        self._outcome.errors += (Rejection(record.db, record.key, reply) for record, reply in self._bounced)
        self._bounced = []

    def _resend(self, to: Destination, db: int, records: list[Record], *, asks: bool) -> None:
        connection, earlier_db = to.connection, to.db
        to.select(db)
        to.accepts_restores = self.destination.accepts_restores
        commands, carried, others = self._commands(to, records)
        if asks:
            commands = b"".join(_ASKING + self._commands(to, [each])[0] for each in carried)
        connection.send(commands)
        self._take_replies(carried, lambda: [connection.receive() for _ in range(1 + asks)][-1])
        self._stage(to, others)
        to.select(earlier_db)

    def _count(self, record: Record, error: str | None) -> None:
        outcome = self._outcome
        if error is None:
            outcome.keys += 1
        elif error.startswith(BUSY):
            outcome.conflicts.append(Name(record.db, record.key))
        elif error == EXPIRED and record.expires_at_ms is not None:
            outcome.expired += 1
        elif self._cluster is not None and error.startswith(_ELSEWHERE_OR_LATER):
            self._bounced.append((record, error))
        else:
            outcome.is_out_of_memory |= error.startswith("OOM ")
            outcome.errors.append(Rejection(record.db, record.key, error))


def _by_database(records: list[Record]) -> Iterator[tuple[int, list[Record]]]:
    return ((db, list(group)) for db, group in groupby(records, attrgetter("db")))


def _has_live_part(record: Record, now_ms: int) -> bool:
    if not record._packed.traits & Trait.FIELD_TTL:
        return True
    parts = (part for part in record._packed.parts() if isinstance(part, Hash))
    return any(part.expires_at_ms.get(name, now_ms + 1) > now_ms for part in parts for name in part.fields)
