"""Adds expiry, eviction and the waking of clients to the per-key operations of _store.pyx."""

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, Literal, Protocol, TypeAlias

from rdbkit.rdb.read._packed import Packed
from server.core.keyspace._store import Shared, Store
from server.core.replies import wrong_type
from server.core.types.base import Collection, Stored
from server.core.types.hash import Hash
from server.core.types.kinds import from_packed

Effect: TypeAlias = tuple[int, Sequence[bytes]]  # An effect is a database number and a command.
Journal: TypeAlias = Callable[[list[Effect]], None]  # The effects of one call are one transaction.
Event: TypeAlias = tuple[str, str]  # An event is a notification's class letter and its name.
Touch: TypeAlias = Literal["added", "changed", "removed", "timed", "missed"]
Trace: TypeAlias = list[tuple[Touch | Event, "Database", bytes]]

_EMPTY_BYTES = 256  # So even an empty server is over `maxmemory 1`, as Redis is.


class Owner(Protocol):
    """Lists what the databases and the evictor need from the engine."""

    shared: Shared
    databases: list["Database"]
    ready: dict[tuple["Database", bytes], None]
    counters: Counter[str]
    chance: Random
    memory_limit: int
    is_paused: bool

    @property
    def keeps_expired(self) -> bool: ...

    def record(self, db: "Database", argv: Sequence[bytes]) -> int: ...

    def commit(self) -> int: ...

    def announce(self, db: "Database", key: bytes, event: Event) -> None: ...


class Watchers(set[Any]):
    """Holds the sessions that watch one key. An expired key counts as missing, even before it is deleted."""

    __slots__ = ("saw_key",)

    saw_key: bool  # All whose watch has not failed yet saw the same.

    def fail(self) -> None:
        for session in self:
            session.watch_failed = True


class Database(Store):
    def __init__(self, engine: Owner, number: int) -> None:
        super().__init__(engine.shared, number)
        self.engine = engine
        engine.shared.weight += _EMPTY_BYTES

    def converted(self, value: Stored, kind: type) -> Stored:
        """Accepts a bytearray where `bytes` was asked for, so that reading a part copies nothing."""
        if kind is bytes and type(value) is bytearray:
            return value
        raise wrong_type()

    def unpack(self, packed: Packed) -> Stored:
        return from_packed(packed)

    def look(self, key: bytes) -> Stored | Packed | None:
        """Counts as a hit or a miss, but not as a use of the key."""
        value = self.probe(key)
        if value is None:
            self.shared.misses += 1
            self.raise_event(key, "m", "keymiss")
        else:
            self.shared.hits += 1
        return value

    def replace(self, key: bytes, result: Collection) -> None:
        """Stores a command's result, or deletes the key if the result is empty."""
        if not result.is_gone():
            self.put(key, result)
        else:
            self.remove(key)

    def is_overdue(self, key: bytes) -> bool:
        """Returns whether the key has expired but is still held. Unlike a lookup, this deletes nothing."""
        deadline = self.deadline(key)
        return deadline is not None and deadline < self.shared.now_ms and self.shared.expires

    def is_alive(self, key: bytes) -> bool:
        return key in self.keys and not (self.keys.timed and self.is_overdue(key))

    def watch(self, key: bytes, session: object) -> None:
        is_alive = self.is_alive(key)
        if (watchers := self.watchers.get(key)) is None:
            watchers = self.watchers[key] = Watchers()
        elif watchers.saw_key and not is_alive:
            watchers.fail()
        watchers.saw_key = is_alive
        watchers.add(session)

    def notice_expiry(self, key: bytes) -> None:
        """A watched key that has expired since WATCH counts as changed."""
        if (watchers := self.watchers[key]).saw_key and self.is_overdue(key):
            watchers.fail()

    def notify(self, key: bytes) -> None:
        if (watchers := self.watchers.get(key)) and (watchers.saw_key or key in self.keys):
            watchers.fail()
        self.wake(key)

    def wake(self, key: bytes) -> None:
        if key in self.waiters:
            self.engine.ready[self, key] = None

    def notify_all(self, other: "Database | None" = None) -> None:
        """Tells watching and blocked clients that a flush, or a swap with `other`, is about to happen."""
        for key, watchers in self.watchers.items():
            if watchers.saw_key or (other is not None and other.is_alive(key)):
                watchers.fail()
        for key in self.waiters:
            if key in self.keys or (other is not None and key in other.keys):
                self.wake(key)

    def expire(self, key: bytes) -> None:
        if not self.engine.keeps_expired:
            self.engine.counters["expired_keys"] += 1
            self.evict(key, ("x", "expired"))

    def evict(self, key: bytes, event: Event = ("e", "evicted")) -> None:
        self._unasked(lambda: self.remove(key), [b"DEL", key], event)

    def expire_fields(self, key: bytes, value: Hash, limit: int | None = None) -> None:
        if self.shared.expires:
            self.note_expired_fields(key, value, value.remove_expired(self.shared.now_ms, limit))

    def note_expired_fields(self, key: bytes, value: Hash, expired: list[bytes]) -> None:
        if expired:
            self.engine.counters["expired_subkeys"] += len(expired)
            events = [("h", "hexpired"), ("g", "del")] if value.is_gone() else [("h", "hexpired")]
            self._unasked(lambda: self.changed(key, value), [b"HDEL", key, *expired], *events)

    def _unasked(self, change: Callable[[], object], effect: list[bytes], *events: Event) -> None:
        """Makes an expiry or an eviction, which must not count as a change by the running command."""
        shared = self.shared
        self.engine.record(self, effect)
        changes, trace, shared.trace = shared.changes, shared.trace, None
        change()
        shared.changes, shared.trace = changes, trace
        for event in events:
            self.engine.announce(self, effect[1], event)
