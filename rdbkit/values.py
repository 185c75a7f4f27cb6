"""Defines the classes of values.

Strings, lists and sets are plain `bytes`, `list[bytes]` and `set[bytes]`.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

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


@dataclass(slots=True)
class Hash:
    fields: dict[bytes, bytes] = field(default_factory=dict)
    expires_at_ms: dict[bytes, int] = field(default_factory=dict)  # This has only the fields that have a TTL.


class ExpiringSet(set[bytes]):
    """Is a set in which some members have a TTL. Like any set, it compares by its members alone."""

    def __init__(self, members: Iterable[bytes] = (), expires_at_ms: dict[bytes, int] | None = None) -> None:
        super().__init__(members)
        self.expires_at_ms = expires_at_ms or {}  # This has only the members that have a TTL.


@dataclass(slots=True)
class PathHash:
    """Maps each path to its own fields and values."""

    paths: dict[bytes, dict[bytes, bytes]] = field(default_factory=dict)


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


@dataclass(slots=True)
class SortedSet:
    scores: dict[bytes, float] = field(default_factory=dict)


@dataclass(slots=True)
class Array:
    items: dict[int, bytes] = field(default_factory=dict)
    next_index: int = 0  # ARINSERT writes next at this index.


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
class Stream:
    """The counters are None where the file is too old to have them."""

    entries: list[Entry] = field(default_factory=list)
    last_id: StreamId = field(default=StreamId(0, 0))
    max_deleted_id: StreamId | None = None
    entries_added: int | None = None
    groups: list[Group] = field(default_factory=list)
    idempotency: Idempotency | None = None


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
    raise TypeError(f"a {type(value).__name__} is not a Redis value; strings must be bytes")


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
