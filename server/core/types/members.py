"""Samples and scans the mapping inside hashes, sets and sorted sets.

The mapping is a dict, in order of insertion, for as long as Redis would keep a listpack. Then it is a Table.
"""

import random
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

from server.core.algorithms._table import Table
from server.core.replies import ReplyError

Item = TypeVar("Item")
Mapping: TypeAlias = "dict[bytes, Item] | Table[Item]"

COMPACT_ITEM_BYTES = 64
MAX_REPEATED_SAMPLES = 1 << 22


def sample(mapping: "Mapping[Any]", count: int, chance: random.Random) -> list[bytes]:
    """Returns up to `count` different names. A negative count allows repeats."""
    if count >= len(mapping) or not mapping:
        return list(mapping)
    if count < -MAX_REPEATED_SAMPLES:
        raise ReplyError("value is out of range")
    name_at = mapping.key_at if isinstance(mapping, Table) else list(mapping).__getitem__
    positions = range(len(mapping))
    return [
        *map(name_at, chance.sample(positions, count) if count >= 0 else chance.choices(positions, k=-count))
    ]


def common(mappings: "Iterable[Mapping[Any]]") -> Iterator[bytes]:
    """Lazily yields the names that are in all of the mappings."""
    smallest, *others = sorted(mappings, key=len)
    # Iterating over a Table would copy all its names first.
    names = map(smallest.key_at, range(len(smallest))) if isinstance(smallest, Table) else smallest
    return (name for name in names if all(name in other for other in others))


def scan(mapping: "Mapping[Any]", cursor: int, count: int) -> tuple[int, list[bytes]]:
    return mapping.scan(cursor, count) if isinstance(mapping, Table) else (0, list(mapping))
