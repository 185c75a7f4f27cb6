"""Holds the keys and function libraries of a server in memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rdbkit.errors import Unsupported
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.values import Extra, Function, ModuleAux
from server.core.engine import Engine
from server.core.keyspace.database import Database
from server.core.lua.libraries import Library
from server.core.registry import COMMANDS
from server.core.replies import ReplyError
from server.core.session import Session
from server.dataset._loader import Loader
from server.dataset.keys import Keys
from server.dataset.snapshot import Run, write_keys

_MOST_DATABASES = 1 << 17


class Outcome(NamedTuple):
    has_changed: bool
    error: bytes | None


class Dataset:
    """The server passes its own engine, and a tool passes only the time.

    In a tool's dataset nothing expires, and there are as many databases as the data needs.
    """

    def __init__(
        self, engine: Engine | None = None, *, now_ms: int = 0, adds_databases: bool = False
    ) -> None:
        self._engine, self._is_for_tool = engine or Engine(), engine is None
        if self._is_for_tool:
            self._engine.shared.now_ms, self._engine.shared.expires = now_ms, False
        self._adds_databases = adds_databases or self._is_for_tool
        self._session = Session(self._engine)
        self._views: dict[int, Keys] = {}
        self.has_idle_times = self.has_frequencies = False
        self.ledger = Ledger()  # It lists what the files held that cannot be kept in memory.

    @property
    def now_ms(self) -> int:
        return self._engine.shared.now_ms

    @property
    def libraries(self) -> dict[bytes, Library]:
        return self._engine.libraries

    @property
    def module_data(self) -> list[ModuleAux]:
        return self._engine.module_data

    @module_data.setter
    def module_data(self, records: list[ModuleAux]) -> None:
        self._engine.module_data = records

    @property
    def extras(self) -> list[Extra]:
        return [*self.module_data, *(Function(each.source) for each in self.libraries.values())]

    @property
    def database_count(self) -> int:
        return len(self._engine.databases)

    def database(self, number: int) -> Keys:
        if number not in self._views:
            self._views[number] = Keys(self._database(number))
        return self._views[number]

    def spare_database(self, number: int) -> Keys:
        """Makes an empty database that no command can reach, to set keys aside in."""
        return Keys(Database(self._engine, number))

    def load(self, reader: Reader, selection: KeyFilter | None = None) -> int:
        """Adds the contents of an RDB. Returns how many keys were left out because they had expired."""
        engine = self._engine
        loader = Loader(
            engine.databases, partial(self._database, problem="the key is in database"), self.ledger
        )
        self.ledger.add(reader.visit(loader, selection).uncarried.losses)
        for record in loader.extras:
            if isinstance(record, Function):
                engine.libraries[record.library] = Library.of(record)
            else:
                engine.module_data.append(record)
        self.has_idle_times |= loader.has_idle_times
        self.has_frequencies |= loader.has_frequencies
        engine.shared.counts_uses |= self._is_for_tool and loader.has_frequencies
        return loader.expired

    def apply(self, db: int, name: str, argv: Sequence[bytes], producer: Target | None) -> Outcome:
        """Runs one logged command as `producer` meant it. `name` is as in commands.txt."""
        engine, changes = self._engine, self._engine.shared.changes
        self._session.db, engine.log_producer = self._database(db), producer
        reply = engine.call(self._session, COMMANDS[name], argv)
        return Outcome(
            engine.shared.changes != changes, reply.line if isinstance(reply, ReplyError) else None
        )

    def count_expired(self, now_ms: int) -> int:
        tables = (db.keys for db in self._engine.databases)
        late = (table for table in tables if (soonest := table.soonest()) and soonest[1] < now_ms)
        return sum(table.timed_at(rank)[1] < now_ms for table in late for rank in range(table.timed))

    def write_keys(self, write: Callable[[memoryview], object], adapter: Adapter) -> Iterator[Run]:
        """Writes the records of the keys, and yields after each database. Raises WouldLose on any loss."""
        return write_keys(self._engine, write, adapter, self.has_idle_times)

    def keep_usage(self, *, idle_times: bool, frequencies: bool) -> None:
        """Gives every key that eviction data, as if some of the loaded keys had it."""
        self.has_idle_times |= idle_times
        self._engine.shared.counts_uses |= frequencies

    def clear(self) -> None:
        self._engine.adopt(Engine(len(self._engine.databases)))
        self._engine.discarded.clear()

    def release(self) -> None:
        """Frees the keys now. The garbage collector is too slow for so many objects, and never sees them."""
        self._engine.dismantle()

    def _database(self, number: int, problem: str = "there is no database") -> Database:
        databases = self._engine.databases
        if number >= len(databases):
            if not self._adds_databases or number >= _MOST_DATABASES:
                hint = None if self._adds_databases else f"Set `databases {number + 1}` or more."
                raise Unsupported(f"{problem} {number}", hint=hint)
            databases += (Database(self._engine, each) for each in range(len(databases), number + 1))
        return databases[number]
