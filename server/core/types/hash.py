from typing import Self

from sortedcontainers import SortedList

from rdbkit import values
from server.core.algorithms._table import Table
from server.core.types.base import STRING_OVERHEAD, Collection
from server.core.types.members import COMPACT_ITEM_BYTES, Mapping

_COMPACT_FIELDS = 512
_EMPTY_WEIGHT = 240
_FIELD_WEIGHT = 2 * STRING_OVERHEAD + 30
_DEADLINE_WEIGHT = 140


class Hash(Collection):
    __slots__ = ("_deadlines", "_due", "fields", "soonest_deadline", "weight")

    type_name = b"hash"

    def __init__(self) -> None:
        self.fields: Mapping[bytes] = {}
        self.weight = _EMPTY_WEIGHT
        self.soonest_deadline = None
        self._deadlines: Table[int] | None = None
        self._due: SortedList[tuple[int, bytes]] | None = None

    @classmethod
    def from_value(cls, value: values.Hash) -> Self:
        made = cls()
        for name, text in value.fields.items():
            made.set(name, text)
        for name, deadline in value.expires_at_ms.items():
            made.set_deadline(name, deadline)
        return made

    def to_value(self) -> values.Hash:
        return values.Hash(
            dict(self.fields.items()), dict(self._deadlines.items()) if self._deadlines else {}
        )

    def encoding(self) -> bytes:
        if isinstance(self.fields, Table):
            return b"hashtable"
        return b"listpack" if self._deadlines is None else b"listpackex"

    def is_gone(self) -> bool:
        return not self.fields

    def set(self, name: bytes, value: bytes) -> bool:
        """Returns whether the field is new. The field's TTL stays."""
        fields = self.fields
        old = fields.get(name)
        fields[name] = value
        self.weight += len(value) + (len(name) + _FIELD_WEIGHT if old is None else -len(old))
        if type(fields) is dict and (
            len(fields) > _COMPACT_FIELDS or len(name) > COMPACT_ITEM_BYTES or len(value) > COMPACT_ITEM_BYTES
        ):
            self.fields = Table(fields.items())
        return old is None

    def remove(self, name: bytes) -> bool:
        if (old := self.fields.pop(name, None)) is None:
            return False
        self.weight -= len(name) + len(old) + _FIELD_WEIGHT
        self.set_deadline(name, None)
        return True

    def deadline(self, name: bytes) -> int | None:
        return None if self._deadlines is None else self._deadlines.get(name)

    def set_deadline(self, name: bytes, deadline: int | None) -> None:
        if (old := self.deadline(name)) == deadline:
            return
        if self._deadlines is None or self._due is None:
            self._deadlines, self._due = Table(), SortedList()
        if old is not None:
            del self._deadlines[name]
            self._due.remove((old, name))
            self.weight -= _DEADLINE_WEIGHT
        if deadline is not None:
            self._deadlines[name] = deadline
            self._due.add((deadline, name))
            self.weight += _DEADLINE_WEIGHT
        self.soonest_deadline = self._due[0][0] if self._due else None

    def remove_expired(self, now_ms: int, limit: int | None) -> list[bytes]:
        expired: list[bytes] = []
        while self._due and self._due[0][0] < now_ms and len(expired) != limit:
            expired.append(self._due[0][1])
            self.remove(expired[-1])
        return expired
