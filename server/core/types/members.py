"""Samples and intersects hashes, sets and sorted sets."""

import random
from collections.abc import Iterable, Iterator
from typing import Any

from server.core.replies import ReplyError
from server.core.types._mapping import Mapping

MAX_REPEATED_SAMPLES = 1 << 22


def sample(mapping: "Mapping[Any]", count: int, chance: random.Random) -> list[bytes]:
    """Returns up to `count` different names. A negative count allows repeats."""
    if count >= len(mapping) or not mapping:
        return list(mapping)
    if count < -MAX_REPEATED_SAMPLES:
        raise ReplyError("value is out of range")
    name_at = mapping.keys().__getitem__ if mapping.is_compact and count != 1 else mapping.key_at
    positions = range(len(mapping))
    return [
        *map(name_at, chance.sample(positions, count) if count >= 0 else chance.choices(positions, k=-count))
    ]


def common(mappings: "Iterable[Mapping[Any]]") -> Iterator[bytes]:
    """Lazily yields the names that are in all of the mappings."""
    smallest, *others = sorted(mappings, key=len)
    # Iterating over a large mapping would copy all its names first.
    names = smallest if smallest.is_compact else map(smallest.key_at, range(len(smallest)))
    return (name for name in names if all(name in other for other in others))
