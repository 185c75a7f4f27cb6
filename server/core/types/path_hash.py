from typing import Self

from rdbkit import values
from server.core.types.base import STRING_OVERHEAD, Collection

_EMPTY_WEIGHT = 200
_PATH_WEIGHT = STRING_OVERHEAD + 220
_FIELD_WEIGHT = 2 * STRING_OVERHEAD + 30


class PathHash(Collection):
    """Holds Valkey's path hash. A path exists for as long as it has a field."""

    __slots__ = ("paths", "weight")

    type_name = b"pathhash"

    def __init__(self) -> None:
        self.paths: dict[bytes, dict[bytes, bytes]] = {}
        self.weight = _EMPTY_WEIGHT

    @classmethod
    def from_value(cls, value: values.PathHash) -> Self:
        made = cls()
        for path, fields in value.paths.items():
            for name, text in fields.items():
                made.put(path, name, text)
        return made

    def to_value(self) -> values.PathHash:
        return values.PathHash({path: dict(fields) for path, fields in self.paths.items()})

    def encoding(self) -> bytes:
        return b"radix-tree"

    def is_gone(self) -> bool:
        return not self.paths

    def put(self, path: bytes, name: bytes, text: bytes) -> None:
        if (fields := self.paths.get(path)) is None:
            fields = self.paths[path] = {}
            self.weight += len(path) + _PATH_WEIGHT
        self.weight += len(text) + (-len(fields[name]) if name in fields else len(name) + _FIELD_WEIGHT)
        fields[name] = text

    def remove(self, path: bytes, name: bytes) -> bool:
        if (text := self.paths.get(path, {}).pop(name, None)) is None:
            return False
        self.weight -= len(name) + len(text) + _FIELD_WEIGHT
        if not self.paths[path]:
            del self.paths[path]
            self.weight -= len(path) + _PATH_WEIGHT
        return True

    def remove_path(self, path: bytes) -> bool:
        names = list(self.paths.get(path, ()))
        for name in names:
            self.remove(path, name)
        return bool(names)
