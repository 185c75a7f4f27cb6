"""Encodes a value as its target server would, in the compact form wherever the server's defaults allow it."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import chain
from typing import Any, TypeAlias

from rdbkit.kernels._buffer import Spool
from rdbkit.rdb import dialects
from rdbkit.rdb.grammar._pack import (
    pack_intset,
    pack_length,
    pack_listpack,
    pack_scores,
    pack_strings,
    pack_ziplist,
)
from rdbkit.rdb.grammar._visitor import Encoding
from rdbkit.rdb.grammar.module_ids import module_id
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write.encode_stream import encode_stream
from rdbkit.rdb.write.huge_values import string_in_pieces
from rdbkit.values import (
    Array,
    Bitmap,
    ExpiringSet,
    ForeignValue,
    Hash,
    ModuleValue,
    PathHash,
    SortedSet,
    Stream,
    Value,
    type_name,
)

# Each call returns a fresh iterator over the value's parts, since a huge hash is read twice.
Parts: TypeAlias = Callable[[], Iterator[Any]]

COMPACT_FIELDS = 512
COMPACT_MEMBERS = 128
_COMPACT_INTEGERS = 512
COMPACT_ITEM_BYTES = 64
LIST_NODE_BYTES = 8192
_MILLISECONDS = struct.Struct("<q")


def encode(parts: Parts, target: Target) -> Packed | None:
    """Returns None for an empty collection, which no server holds.

    Inner TTLs and stream features that the target lacks are left out, and the caller must report them.
    """
    remaining = parts()
    first: Value = next(remaining)
    second = next(remaining, None)
    every: Iterator[Any] = chain([first], () if second is None else [second], remaining)
    match first:
        case bytes() if second is None:
            return Packed(dialects.STRING, pack_strings([first]))
        case bytes():
            return Packed(dialects.STRING, string_in_pieces(parts))
        case list():
            return _list(chain.from_iterable(every), target)
        case set():
            if target.has_member_ttls and (expiring := _expiring_set(parts, target)):
                return expiring
            compact = _compact_set(first, target) if second is None else None
            return compact or _table(
                dialects.SET_TABLE, ((part, pack_strings(sorted(part))) for part in every)
            )
        case SortedSet():
            compact = _compact_sorted_set(first, target) if second is None else None
            pieces = ((part.scores, pack_scores(_checked(part.scores))) for part in every)
            return compact or _table(dialects.ZSET_SKIPLIST, pieces)
        case Hash():
            earliest = _earliest_deadline([first] if second is None else parts(), target)
            compact = _compact_hash(first, earliest, target) if second is None else None
            return compact or _hash_table(every, earliest, target)
        case Array():
            cursor = pack_length(1, first.next_index - 1) if first.next_index else pack_length(0)
            return _table(dialects.ARRAY, ((part.items, _slots(part)) for part in every), after_count=cursor)
        case Stream():
            return encode_stream(every, target)
        case ModuleValue():
            return encode_module(first)
        case PathHash():
            return _table(dialects.PATH_HASH, map(_paths, every))
        case Bitmap():
            return Packed(dialects.BITMAP, pack_length(first.size) + pack_strings([first.roaring]))
        case ForeignValue():
            return Packed(dialects.FOREIGN, pack_strings([first.format.encode("latin-1"), first.data]))
    raise TypeError(type_name(first))


def encode_module(value: ModuleValue) -> Packed:
    return Packed(dialects.MODULE, pack_length(module_id(value.module, value.version)) + value.data)


def _table(
    encoding: Encoding,
    pieces: Iterable[tuple[Sized, bytes]],
    *,
    before_count: bytes = b"",
    after_count: bytes = b"",
) -> Packed | None:
    """Writes a count of elements, and then the pieces that hold those elements."""
    spool, count = Spool(), 0
    for things, piece in pieces:
        count += len(things)
        spool.write(piece)
    rest = spool.finish()
    spool.write(before_count + pack_length(count) + after_count)
    spool.write(rest)
    return Packed(encoding, spool.finish()) if count else None


def _fits(count: int, limit: int, *items: Iterable[bytes]) -> bool:
    return 0 < count <= limit and max(map(len, chain(*items))) <= COMPACT_ITEM_BYTES


def _container(entries: list[bytes | int], listpack: Encoding, ziplist: Encoding, target: Target) -> Packed:
    if target.knows(listpack):
        return Packed(listpack, pack_listpack(entries))
    return Packed(ziplist, pack_ziplist(entries))


def _list(items: Iterable[bytes], target: Target) -> Packed | None:
    if not target.knows(dialects.LIST_OF_LISTPACKS):
        return _table(dialects.LIST_OF_ZIPLISTS, (([node], pack_ziplist(node)) for node in _nodes(items)))
    return _table(dialects.LIST_OF_LISTPACKS, (([node], _tagged_node(node)) for node in _nodes(items)))


def _nodes(items: Iterable[bytes]) -> Iterator[list[Any]]:
    node: list[bytes] = []
    size = 0
    for item in items:
        size += len(item) + 2
        if size > LIST_NODE_BYTES and node:
            yield node
            node, size = [], len(item) + 2
        node.append(item)
    if node:
        yield node


def _tagged_node(node: list[Any]) -> bytes:
    # A large element gets a plain node, which also avoids the back-lengths that servers disagree on.
    return b"\x01" + pack_strings(node) if len(node[0]) > LIST_NODE_BYTES else b"\x02" + pack_listpack(node)


def _compact_set(members: set[bytes], target: Target) -> Packed | None:
    if 0 < len(members) <= _COMPACT_INTEGERS and (integers := pack_intset(members)):
        return Packed(dialects.SET_INTSET, integers)
    if target.knows(dialects.SET_LISTPACK) and _fits(len(members), COMPACT_MEMBERS, members):
        return Packed(dialects.SET_LISTPACK, pack_listpack([*sorted(members)]))
    return None


def member_deadlines(members: set[bytes]) -> dict[bytes, int]:
    deadlines = members.expires_at_ms if isinstance(members, ExpiringSet) else {}
    return {member: deadline for member, deadline in deadlines.items() if member in members}


def _expiring_set(parts: Parts, target: Target) -> Packed | None:
    """Returns None if no member has a TTL."""

    def fitted(deadline: int) -> int:
        return min(max(deadline, 1), target.last_field_deadline)

    earliest = min((fitted(at) for part in parts() for at in member_deadlines(part).values()), default=None)
    if earliest is None:
        return None

    def rows(part: set[bytes]) -> Iterator[bytes]:
        offsets = {member: fitted(at) - earliest + 1 for member, at in member_deadlines(part).items()}
        return (pack_length(offsets.get(member, 0)) + pack_strings([member]) for member in sorted(part))

    pieces = ((part, b"".join(rows(part))) for part in parts())
    return _table(dialects.SET_TTL_TABLE, pieces, before_count=_MILLISECONDS.pack(earliest))


def _paths(part: PathHash) -> tuple[Sized, bytes]:
    """A path without fields is left out, as a server deletes it."""
    rows = [
        pack_strings([path]) + pack_length(len(fields)) + pack_strings(chain.from_iterable(fields.items()))
        for path, fields in part.paths.items()
        if fields
    ]
    return rows, b"".join(rows)


def _checked(scores: dict[bytes, float]) -> dict[bytes, float]:
    if any(map(math.isnan, scores.values())):
        raise ValueError("a sorted set's score cannot be NaN")
    return scores


def _compact_sorted_set(value: SortedSet, target: Target) -> Packed | None:
    scores = value.scores
    if not _fits(len(scores), COMPACT_MEMBERS, scores):
        return None
    entries: list[bytes | int] = []
    for score, member in sorted(zip(map(float, _checked(scores).values()), scores, strict=True)):
        entries += member, repr(score).removesuffix(".0").encode()
    return _container(entries, dialects.ZSET_LISTPACK, dialects.ZSET_ZIPLIST, target)


def _deadlines(value: Hash, target: Target) -> dict[bytes, int]:
    """Returns the fields' expiry times, raised to at least 1, since Redis reads 0 as no TTL."""
    return {
        name: min(max(deadline, 1), target.last_field_deadline)
        for name, deadline in value.expires_at_ms.items()
        if name in value.fields
    }


def _earliest_deadline(parts: Iterable[Hash], target: Target) -> int | None:
    if not target.has_field_ttls:
        return None
    return min(chain.from_iterable(_deadlines(part, target).values() for part in parts), default=None)


def _compact_hash(value: Hash, earliest: int | None, target: Target) -> Packed | None:
    fields = value.fields
    if not _fits(len(fields), COMPACT_FIELDS, fields, fields.values()):
        return None
    if earliest is None:
        entries: list[bytes | int] = [*chain.from_iterable(fields.items())]
        return _container(entries, dialects.HASH_LISTPACK, dialects.HASH_ZIPLIST, target)
    if not target.knows(dialects.HASH_TTL_LISTPACK):
        return None
    deadlines, entries = _deadlines(value, target), []
    for name in sorted(fields, key=lambda name: deadlines.get(name, math.inf)):
        entries += name, fields[name], deadlines.get(name, 0)
    return Packed(dialects.HASH_TTL_LISTPACK, _MILLISECONDS.pack(earliest) + pack_listpack(entries))


def _hash_table(parts: Iterable[Hash], earliest: int | None, target: Target) -> Packed | None:
    if earliest is None:
        pieces = ((part.fields, pack_strings(chain.from_iterable(part.fields.items()))) for part in parts)
        return _table(dialects.HASH_TABLE, pieces)
    relative = target.knows(dialects.HASH_TTL_TABLE)

    def rows(part: Hash) -> Iterator[bytes]:
        deadlines = _deadlines(part, target)
        for pair in part.fields.items():
            deadline = deadlines.get(pair[0], -1)
            if relative:
                yield pack_length(0 if deadline < 0 else deadline - earliest + 1) + pack_strings(pair)
            else:
                yield pack_strings(pair) + _MILLISECONDS.pack(deadline)

    pieces = ((part.fields, b"".join(rows(part))) for part in parts)
    if relative:
        return _table(dialects.HASH_TTL_TABLE, pieces, before_count=_MILLISECONDS.pack(earliest))
    return _table(dialects.HASH_TTL_VALKEY, pieces)


def _slots(part: Array) -> bytes:
    return b"".join(
        pack_length(index, 0) + pack_strings([item]) for index, item in sorted(part.items.items())
    )
