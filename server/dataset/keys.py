"""Gives the tools one database of a dataset, without exposing the server's value classes."""

from collections.abc import Iterable, Iterator

from rdbkit.kernels._buffer import chunks_of
from rdbkit.rdb.payload import payload_value, restore_payload
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.targets import LOSSLESS
from rdbkit.rdb.write.linked_keys import keys_named_in
from server.core.commands.payloads import payload_of
from server.core.keyspace.database import Database
from server.core.types.base import Collection
from server.core.types.hash import Hash
from server.core.types.kinds import to_value, type_name
from server.core.types.list import List
from server.core.types.opaque import Opaque
from server.core.types.set import Set
from server.core.types.sorted_set import SortedSet
from server.core.types.stream import Stream
from server.core.types.stream_ids import split
from server.dataset._packer import content_of

# The objects of one decoded element take about this much.
_DECODED_BYTES = {b"list": 48, b"set": 64, b"hash": 96, b"zset": 96, b"stream": 192}


class Keys:
    def __init__(self, db: Database) -> None:
        self._db = db

    def __contains__(self, key: bytes) -> bool:
        return key in self._db.keys

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._db.keys)

    def __len__(self) -> int:
        return len(self._db.keys)

    def deadline(self, key: bytes) -> int | None:
        return self._db.deadline(key)

    def type_of(self, key: bytes) -> bytes | None:
        return None if (value := self._db.probe(key)) is None else type_name(value)

    def payload(self, key: bytes) -> bytes | None:
        """Returns the value in the format of DUMP."""
        if (value := self._db.keys.get(key)) is None:
            return None
        if isinstance(packed := content_of(value), Packed) and LOSSLESS.knows(packed.encoding):
            return b"".join(chunks_of(restore_payload(packed, (), LOSSLESS.version)))
        return payload_of(key, value)

    def linked_keys(self, key: bytes) -> list[bytes]:
        """Returns the keys at the other ends of a time series' rules."""
        value = self._db.probe(key)
        is_of_module = value.encoding.type == "module" if isinstance(value, Packed) else type(value) is Opaque
        payload = is_of_module and self.payload(key)
        return keys_named_in(payload_value(payload)) if payload else []

    def weight(self, key: bytes) -> int:
        """Estimates the bytes of memory that the value takes once it is decoded, without walking it."""
        if not isinstance(value := self._db.peek(key), Collection):
            return len(value or b"")
        return value.weight + _DECODED_BYTES.get(value.type_name, 0) * (self.length(key) or 0)

    def length(self, key: bytes) -> int | None:
        """Counts a string's bytes or a collection's elements. It is None for the rarer types."""
        match value := self._db.peek(key):
            case bytes() | bytearray() | List() | Hash() | Set() | SortedSet():
                return len(value)
            case Stream():
                return value.length
        return None

    def member(self, key: bytes, name: bytes) -> float | None:
        """Returns a member's score in a sorted set, and True for a member of a set."""
        return value.get(name) if isinstance(value := self._db.peek(key), SortedSet | Set) else None

    def elements(self, key: bytes, positions: range) -> list[bytes]:
        return value.between(positions) if isinstance(value := self._db.peek(key), List) else []

    def field_names(self, key: bytes) -> Iterable[bytes] | None:
        """Returns None unless the key is a hash."""
        return value if isinstance(value := self._db.peek(key), Hash) else None

    def field(self, key: bytes, name: bytes) -> tuple[bytes | None, int | None]:
        """Returns a hash field's value and its expiry time."""
        value = self._db.peek(key)
        return (value.get(name), value.deadline(name)) if isinstance(value, Hash) else (None, None)

    def soonest_field_deadline(self, key: bytes) -> int | None:
        return value.soonest_deadline if isinstance(value := self._db.peek(key), Hash) else None

    def next_stream_id(self, key: bytes) -> tuple[int, int]:
        """Returns the lowest ID that XADD would accept."""
        return split(1 + (value.last_id if isinstance(value := self._db.peek(key), Stream) else 0))

    def has_same(self, key: bytes, other: "Keys") -> bool:
        """Compares the value and the expiry time of a key that both databases have."""
        own, others = self._db.keys[key], other._db.keys[key]
        return self.deadline(key) == other.deadline(key) and (
            own is others or to_value(own) == to_value(others)
        )

    def agrees_on(self, key: bytes, other: "Keys") -> bool:
        """Says whether both databases lack the key, or have the same."""
        return self.has_same(key, other) if key in self and key in other else (key in self) == (key in other)

    def share(self, key: bytes, target: "Keys") -> None:
        """Gives `target` the same object. Neither side may change it while the other still needs it."""
        target._db.put(key, self._db.keys[key], self._db.deadline(key))
        target._db.set_usage(key, *self._db.usage(key))

    def copy(self, key: bytes, target: "Keys") -> None:
        value = self._db.keys[key]
        target._db.put(
            key, value.copy() if isinstance(value, Collection | bytearray) else value, self.deadline(key)
        )
        target._db.set_usage(key, *self._db.usage(key))

    def remove(self, key: bytes) -> bool:
        return self._db.remove(key) is not None

    def exchange(self, other: "Keys") -> None:
        self._db.exchange(other._db)
