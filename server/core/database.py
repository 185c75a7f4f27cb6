"""One numbered database: the policy around what _store.pyx does for each key."""

from typing import TYPE_CHECKING

from rdbkit.rdb._packed import Packed
from server.core._store import Store
from server.core.replies import wrong_type
from server.core.types.base import Collection, Stored
from server.core.types.hash import Hash
from server.core.types.kinds import from_value

if TYPE_CHECKING:
    from server.core.engine import Engine


class Database(Store):
    def __init__(self, engine: "Engine", number: int) -> None:
        super().__init__(engine.shared)
        self.engine, self.number = engine, number

    def converted(self, value: Stored, kind: type) -> Stored:
        """Asking for `bytes` gives either kind of string as it is, so that reading a part copies nothing."""
        if kind is bytes and type(value) is bytearray:
            return value
        raise wrong_type()

    def unpack(self, packed: Packed) -> Stored:
        return from_value(packed.decode())

    def look(self, key: bytes) -> Stored | Packed | None:
        """Counts as a hit or a miss, but not as a use of the key."""
        value = self.probe(key)
        self.shared.hits += value is not None
        self.shared.misses += value is None
        return value

    def replace(self, key: bytes, result: Collection) -> None:
        """Store a command's result, or delete the key if that is empty."""
        if not result.is_gone():
            self.put(key, result)
        elif self.probe(key) is not None:
            self.remove(key)

    def notify(self, key: bytes) -> None:
        for session in self.watchers.get(key, ()):
            session.watch_failed = True
        self.wake(key)

    def wake(self, key: bytes) -> None:
        if key in self.waiters:
            self.engine.ready[self, key] = None

    def notify_all(self, other: "Database | None" = None) -> None:
        """Of a flush, or of a swap with `other`, that is about to happen."""
        for key in (*self.watchers, *self.waiters):
            if key in self.keys or (other is not None and key in other.keys):
                self.notify(key)

    def expire(self, key: bytes) -> None:
        self.engine.counters["expired_keys"] += 1
        self.evict(key)

    def evict(self, key: bytes) -> None:
        """Delete a key on the server's own account, which is no change by the command that is running."""
        changes = self.shared.changes
        self.remove(key)
        self.shared.changes = changes
        self.engine.record(self, [b"DEL", key])

    def expire_fields(self, key: bytes, value: Hash, limit: int | None = None) -> None:
        if self.shared.expires:
            self.note_expired_fields(key, value, value.remove_expired(self.shared.now_ms, limit))

    def note_expired_fields(self, key: bytes, value: Hash, expired: list[bytes]) -> None:
        if not expired:
            return
        changes = self.shared.changes
        self.changed(key, value)
        self.shared.changes = changes
        self.engine.counters["expired_subkeys"] += len(expired)
        self.engine.record(self, [b"HDEL", key, *expired])
