from typing import Self

from rdbkit import values
from server.core.types._mapping import FieldMap
from server.core.types.base import Collection


class Hash(FieldMap, Collection):
    __slots__ = ()

    type_name = b"hash"

    @classmethod
    def from_value(cls, value: values.Hash) -> Self:
        (made := cls()).extend(value)
        return made

    def extend(self, part: values.Hash) -> None:
        for name, text in part.fields.items():
            self.set(name, text)
        for name, deadline in part.expires_at_ms.items():
            self.set_deadline(name, deadline)

    def to_value(self) -> values.Hash:
        return values.Hash(dict(self.items()), self.all_deadlines())

    def encoding(self) -> bytes:
        if not self.is_compact:
            return b"hashtable"
        return b"listpackex" if self.has_had_deadlines else b"listpack"

    def remove_expired(self, now_ms: int, limit: int | None) -> list[bytes]:
        expired: list[bytes] = []
        while (due := self.soonest_field()) and due[1] < now_ms and len(expired) != limit:
            expired.append(due[0])
            self.remove(due[0])
        return expired
