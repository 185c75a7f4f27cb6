"""Lists the keys of each hash slot. Only the replay of a cluster node's AOF needs this."""

from collections import defaultdict
from collections.abc import Iterable

from rdbkit.protocol._slots import slot_of
from server.core.keyspace._store import Shared
from server.core.keyspace.database import Database


class SlotIndex:
    """The index is valid only until another change, since updating it would slow every write.

    That is enough for a migration, which logs thousands of slot deletions in a row.
    """

    def __init__(self, shared: Shared, databases: Iterable[Database]) -> None:
        self._shared, self._changes = shared, shared.changes
        self._keys: dict[Database, dict[int, list[bytes]]] = {}
        for db in filter(lambda db: len(db.keys), databases):
            by_slot = self._keys[db] = defaultdict[int, list[bytes]](list)
            for key in db.keys:
                by_slot[slot_of(key)].append(key)

    @property
    def is_current(self) -> bool:
        return self._changes == self._shared.changes

    def delete(self, slots: range) -> None:
        for db, by_slot in self._keys.items():
            for slot in slots:
                for key in by_slot.pop(slot, ()):
                    db.remove(key)
        self._changes = self._shared.changes
