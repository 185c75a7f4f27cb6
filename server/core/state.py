"""Holds all that commands can read and change: the databases, the scripts and the journal of effects."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rdbkit.rdb.targets import Target
from rdbkit.values import ModuleAux
from server.core._dispatch import Caller, Dispatcher
from server.core.algorithms._table import TimedTable
from server.core.keyspace._store import Shared
from server.core.keyspace.database import Database, Effect, Event, Journal
from server.core.keyspace.eviction import Evictor
from server.core.lua.libraries import Libraries
from server.core.lua.scripts import Scripts
from server.core.observer import Observer
from server.core.registry import BY_SPELLING
from server.core.replies import ReplyError


@dataclass
class ScriptStatus:
    """Describes the running script to the watchdog and to other clients."""

    session: Caller
    name: bytes
    is_caller_resp3: bool = False  # The session itself has the script's protocol for now.
    is_function: bool = False
    argv: Sequence[bytes] = ()
    has_written: bool = False
    started_at: float | None = None  # The watchdog sets this and `elapsed_ms`.
    elapsed_ms: int = 0
    stop_reason: ReplyError | None = None


class EngineState(Dispatcher):
    """The caller keeps `shared.now_ms` current, and clears `shared.expires` while it replays an AOF.

    `ready` has the changed keys that clients wait for, in order. `journal` gets each command's effects.
    """

    def __init__(self, databases: int = 16, seed: int | None = None) -> None:
        super().__init__(Shared(), BY_SPELLING)
        self.databases = [Database(self, number) for number in range(databases)]
        self.chance = random.Random(seed)
        self.evictor = Evictor(self)
        self.libraries = Libraries()
        self.scripts = Scripts()
        self.running: ScriptStatus | None = None
        self.watchdog: Callable[[ScriptStatus], None] | None = None  # It can stop a script.
        self.is_replica = False
        self.is_paused = False  # It is set around what runs while writes are paused.
        self.is_frozen = False  # Nothing may change, not even as the side effect of a read.
        self._journals: dict[str, Journal] = {}
        self._observer_by_name: dict[str, Observer | None] = {}
        self.module_data: list[ModuleAux] = []  # It is only kept to be saved again.
        self.log_producer: Target | None = None  # This real server wrote the AOF being replayed.
        self.alarms: dict[tuple[Database, bytes], int] = {}  # The key's waiters try again then.
        self.on_flush_all: Callable[[Caller], None] | None = None
        self.max_string_bytes = 512 << 20
        self.stream_node_limits = (100, 4096)  # These are entries and bytes, and 0 means no limit.
        self.on_lost_effects: Callable[[], None] | None = None  # The data has changes that no journal got.
        self.note_error: Callable[[ReplyError], None] = lambda _: None
        self.counters: Counter[str] = Counter()
        self.discarded: list[TimedTable] = []  # These were flushed, and are freed bit by bit.

    def set_journal(self, name: str, journal: Journal | None) -> None:
        """The AOF and the replicas get the same effects."""
        if self._journals.get(name) == journal:
            return
        self._journals = {each: kept for each, kept in (self._journals | {name: journal}).items() if kept}
        journals = list(self._journals.values())

        def to_all(effects: list[Effect]) -> None:
            for each in journals:
                each(effects)

        self.journal = to_all if len(journals) > 1 else next(iter(journals), None)

    def set_observer(self, name: str, observer: Observer | None) -> None:
        self._observer_by_name[name] = observer
        self.observers = tuple(filter(None, self._observer_by_name.values())) or None

    @property
    def keeps_expired(self) -> bool:
        """Says whether expired keys and fields only look gone, since deleting them would be a write."""
        return self.is_replica or self.is_paused

    def refuse_writes(self) -> None:
        """Raises ReplyError on a replica, or on a primary that has too few replicas."""
        if self.write_refusal is not None:
            raise ReplyError.of_line(self.write_refusal)

    def adopt(self, other: "EngineState") -> None:
        """Replaces this engine's data with that of `other`."""
        for db, loaded in zip(self.databases, other.databases, strict=True):
            db.notify_all(loaded)
            self.discarded += filter(len, db.detach())
            db.exchange(loaded)
        self.shared.weight = other.shared.weight
        self.libraries = other.libraries
        self.module_data = other.module_data
        self.announce_sweep()

    def dismantle(self) -> None:
        """Frees the keys. The databases refer back to the engine, and nothing collects such cycles."""
        for db in self.databases:
            db.detach()

    def announce(self, db: Database, key: bytes, event: Event) -> None:
        for observer in self.observers or ():
            observer.unasked(db, key, event)

    def announce_sweep(self) -> None:
        for observer in self.observers or ():
            observer.swept()
