"""Defines the classes of values.

Strings, lists and sets are plain `bytes`, `list[bytes]` and `set[bytes]`.
"""

import struct
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from itertools import chain, starmap
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast, overload

from rdbkit.plain import Plain, are_all, as_bytes, byte_pairs, named_numbers, with_byte_keys

TYPE_NAMES = (
    "string",
    "list",
    "set",
    "zset",
    "hash",
    "stream",
    "array",
    "module",
    "pathhash",
    "bitmap",
    "foreign",
)


Item = TypeVar("Item")


class _ByName(MutableMapping[bytes, Item]):
    """Is a dict that takes text and numbers for its names too, and equals a dict with the same items."""

    __slots__ = ()

    @property
    @abstractmethod
    def _items(self) -> dict[bytes, Item]: ...

    def __getitem__(self, name: Plain) -> Item:
        return self._items[as_bytes(name)]

    def __delitem__(self, name: Plain) -> None:
        del self._items[as_bytes(name)]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return self._items == (other._items if type(other) is type(self) else other)


@dataclass(slots=True, init=False, eq=False)
class Hash(_ByName[bytes]):
    """As in a server, a field that is set or deleted loses its TTL. Two hashes differ if their TTLs do."""

    fields: dict[bytes, bytes]
    expires_at_ms: dict[bytes, int]  # This has only the fields that have a TTL.

    def __init__(
        self, fields: Mapping[Any, Plain] | None = None, expires_at_ms: Mapping[Any, int] | None = None
    ) -> None:
        self.fields = {} if fields is None else byte_pairs(fields)
        self.expires_at_ms = {} if expires_at_ms is None else named_numbers(expires_at_ms)

    @property
    def _items(self) -> dict[bytes, bytes]:
        return self.fields

    def __setitem__(self, name: Plain, item: Plain) -> None:
        self.fields[as_bytes(name)] = as_bytes(item)
        self.expires_at_ms.pop(as_bytes(name), None)

    def __delitem__(self, name: Plain) -> None:
        del self.fields[as_bytes(name)]
        self.expires_at_ms.pop(as_bytes(name), None)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Hash):
            return (self.fields, self.expires_at_ms) == (other.fields, other.expires_at_ms)
        return self.fields == other


class ExpiringSet(set[bytes]):
    """Is a set in which some members have a TTL. Like any set, it compares by its members alone."""

    def __init__(self, members: Iterable[bytes] = (), expires_at_ms: dict[bytes, int] | None = None) -> None:
        super().__init__(members)
        self.expires_at_ms = expires_at_ms or {}  # This has only the members that have a TTL.


@dataclass(slots=True, init=False, eq=False)
class PathHash(_ByName[dict[bytes, bytes]]):
    """Maps each path to its own fields and values."""

    paths: dict[bytes, dict[bytes, bytes]]

    def __init__(self, paths: Mapping[Any, Mapping[Any, Plain]] | None = None) -> None:
        self.paths = with_byte_keys(paths or {}, byte_pairs)

    @property
    def _items(self) -> dict[bytes, dict[bytes, bytes]]:
        return self.paths

    def __setitem__(self, path: Plain, fields: Mapping[Any, Plain]) -> None:
        self.paths[as_bytes(path)] = byte_pairs(fields)


@dataclass(slots=True, frozen=True)
class Bitmap:
    """Stands for a string of `size` bytes. `roaring` has its set bits, in 64-bit portable Roaring form."""

    size: int
    roaring: bytes


@dataclass(slots=True, frozen=True)
class ForeignValue:
    """Holds the bytes of a value that no stock Redis or Valkey has, such as Dragonfly's Bloom filter."""

    format: str
    data: bytes


@dataclass(slots=True, init=False, eq=False)
class SortedSet(_ByName[float]):
    """Maps members to scores, and iterates from the lowest score to the highest, as ZRANGE does."""

    scores: dict[bytes, float]

    def __init__(self, scores: Mapping[Any, float] | None = None) -> None:
        self.scores = {} if scores is None else named_numbers(scores)

    @property
    def _items(self) -> dict[bytes, float]:
        return self.scores

    def __setitem__(self, member: Plain, score: float) -> None:
        self.scores[as_bytes(member)] = float(score)

    def __iter__(self) -> Iterator[bytes]:
        return (member for _, member in sorted(zip(self.scores.values(), self.scores, strict=True)))

    def clear(self) -> None:
        self.scores.clear()


@dataclass(slots=True)
class Array:
    """Is indexed like a dict of the slots that are set. It is no Mapping, since `items` is that dict."""

    items: dict[int, bytes] = field(default_factory=dict)
    next_index: int = 0  # ARINSERT writes next at this index.

    def __getitem__(self, index: int) -> bytes:
        return self.items[index]

    def __setitem__(self, index: int, item: Plain) -> None:
        self.items[index] = as_bytes(item)

    def __delitem__(self, index: int) -> None:
        del self.items[index]

    def __contains__(self, index: object) -> bool:
        return index in self.items

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self.items))

    def __len__(self) -> int:
        return len(self.items)

    def keys(self) -> Iterator[int]:
        return iter(self)


class StreamId(NamedTuple):
    ms: int
    seq: int

    def __str__(self) -> str:
        return f"{self.ms}-{self.seq}"


class Entry(NamedTuple):
    id: StreamId
    fields: list[tuple[bytes, bytes]]  # This is not a dict, because order counts and a name can repeat.


class Pending(NamedTuple):
    id: StreamId
    delivered_at_ms: int
    delivery_count: int


@dataclass(slots=True)
class Consumer:
    name: bytes
    seen_at_ms: int = 0
    active_at_ms: int | None = None  # This is -1 for never, or None if the file is too old to say.
    pending: Sequence[StreamId] = ()


@dataclass(slots=True)
class Group:
    """Each pending id belongs to exactly one consumer, or to `nacked`."""

    name: bytes
    last_id: StreamId
    entries_read: int | None = None
    pending: Sequence[Pending] = ()
    consumers: list[Consumer] = field(default_factory=list)
    nacked: Sequence[StreamId] = ()


@dataclass(slots=True)
class Idempotency:
    """Holds what XADD IDMP remembers. The defaults are the server's."""

    duration_seconds: int = 100
    max_size: int = 100
    producers: dict[bytes, list[tuple[bytes, StreamId]]] = field(default_factory=dict)
    added: int = 0
    duplicates: int = 0

    @property
    def in_use(self) -> bool:
        unused = Idempotency()
        limits_changed = (self.duration_seconds, self.max_size) != (unused.duration_seconds, unused.max_size)
        return limits_changed or any(self.producers.values())


@dataclass(slots=True)
class Stream(Sequence[Entry]):
    """Is a sequence of its entries. The counters are None where the file is too old to have them."""

    entries: list[Entry] = field(default_factory=list)
    last_id: StreamId = field(default=StreamId(0, 0))
    max_deleted_id: StreamId | None = None
    entries_added: int | None = None
    groups: list[Group] = field(default_factory=list)
    idempotency: Idempotency | None = None

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> list[Entry]: ...
    def __getitem__(self, index: int | slice) -> Entry | list[Entry]:
        return self.entries[index]

    def __len__(self) -> int:
        return len(self.entries)

    def __bool__(self) -> bool:
        """A stream without entries is still a key, with its last ID and its groups."""
        return True


@dataclass(slots=True, frozen=True)
class ModuleValue:
    """Holds a module's value without decoding it. `data` is its tagged fields, including the closing tag."""

    module: str
    version: int
    data: bytes


@dataclass(slots=True, frozen=True)
class KeyMetadata:
    """Holds data that a module attached to an ordinary key."""

    module: str
    version: int
    flags: int
    data: bytes

    @property
    def skippable(self) -> bool:
        """This is True if a server without the module still loads the key."""
        return bool(self.flags & 1)


@dataclass(slots=True, frozen=True)
class Function:
    """Holds one library of server-side functions."""

    source: bytes

    @property
    def library(self) -> bytes:
        """This is the name in the first line, `#!lua name=NAME`, or empty if there is none."""
        words = self.source.partition(b"\n")[0].split()
        return next((word[5:].strip(b"\"'") for word in words if word[:5].lower() == b"name="), b"")


@dataclass(slots=True, frozen=True)
class ModuleAux:
    """Holds a module's auxiliary data, which belongs to no key."""

    module: str
    version: int
    after_keys: bool
    data: bytes


class Opaque(NamedTuple):
    """This content is compared, but never shown."""

    content: tuple[object, ...]


# A facet is one fact about a value. Its name is the kind of fact, followed by whatever tells it from the
# others of its kind.
FacetName: TypeAlias = tuple[Any, ...]
Facet: TypeAlias = tuple[FacetName, Any]

Value: TypeAlias = (
    bytes
    | list[bytes]
    | set[bytes]
    | Hash
    | SortedSet
    | Array
    | Stream
    | ModuleValue
    | PathHash
    | Bitmap
    | ForeignValue
)
PlainValue: TypeAlias = Value | Plain | Sequence[Plain] | AbstractSet[Plain] | Mapping[Any, Plain]
Extra: TypeAlias = Function | ModuleAux

_VALUE_CLASSES = (
    bytes,
    list,
    set,
    SortedSet,
    Hash,
    Stream,
    Array,
    ModuleValue,
    PathHash,
    Bitmap,
    ForeignValue,
)


def type_name(value: Value) -> str:
    for name, value_class in zip(TYPE_NAMES, _VALUE_CLASSES, strict=True):
        if isinstance(value, value_class):
            return name
    raise TypeError(f"a {type(value).__name__} is not a Redis value")


def as_value(value: PlainValue) -> Value:
    """Converts what is plain, inside a value too. A dict is always a hash, and never a sorted set.

    A value that needs no change is returned itself, so that later changes to it still count.
    """
    match value:
        case Hash():
            value.fields, value.expires_at_ms = byte_pairs(value.fields), named_numbers(value.expires_at_ms)
        case SortedSet():
            value.scores = named_numbers(value.scores)
        case PathHash():
            value.paths = with_byte_keys(value.paths, byte_pairs)
        case Array() if not are_all(bytes, value.items.values()):
            value.items = {index: as_bytes(item) for index, item in value.items.items()}
        case Stream() if not all(map(_is_exact_entry, value.entries)):
            value.entries = [*map(_as_entry, value.entries)]
        case Array() | Stream() | ModuleValue() | Bitmap() | ForeignValue():
            pass
        case ExpiringSet() if not are_all(bytes, value) or not are_all(bytes, value.expires_at_ms):
            return ExpiringSet(map(as_bytes, value), named_numbers(value.expires_at_ms))
        case list() | set() if are_all(bytes, value):
            pass
        case list() | tuple():
            return [*map(as_bytes, value)]
        case AbstractSet():
            return {*map(as_bytes, value)}
        case Mapping():
            return Hash(cast(Mapping[Any, Plain], value))
        case _:
            return as_bytes(value)
    return cast(Value, value)


def _is_exact_entry(entry: Entry) -> bool:
    return isinstance(entry.fields, list) and are_all(bytes, chain.from_iterable(entry.fields))


def _as_entry(entry: Entry) -> Entry:
    pairs = entry.fields.items() if isinstance(entry.fields, Mapping) else entry.fields
    return Entry(entry.id, [(as_bytes(name), as_bytes(item)) for name, item in pairs])


Row = TypeVar("Row")


class Rows(Sequence[Row]):
    """Keeps a list as fixed-width bytes, since a pending list can have millions of rows."""

    def __init__(self, layout: struct.Struct, build: Callable[..., Row]) -> None:
        self._layout = layout
        self._build = build
        self._data = bytearray()

    def add(self, *numbers: int) -> None:
        self._data += self._layout.pack(*numbers)

    def __len__(self) -> int:
        return len(self._data) // self._layout.size

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> list[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | list[Row]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[position] for position in chosen]
        return self._build(*self._layout.unpack_from(self._data, chosen * self._layout.size))

    def __iter__(self) -> Iterator[Row]:
        return starmap(self._build, self._layout.iter_unpack(self._data))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Iterable) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[type[list[Row]], tuple[list[Row]]]:
        return list, (list(self),)


_ID_ROW = struct.Struct("=QQ")
_PENDING_ROW = struct.Struct("=QQqQ")


def id_rows() -> Rows[StreamId]:
    return Rows(_ID_ROW, StreamId)


def pending_rows() -> Rows[Pending]:
    return Rows(_PENDING_ROW, lambda ms, seq, at_ms, count: Pending(StreamId(ms, seq), at_ms, count))
