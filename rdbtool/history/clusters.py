"""Joins the versions of a key that the shards of a cluster's archive have."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import merge
from itertools import chain, pairwise, repeat

from rdbtool.common.units import SECOND
from rdbtool.history.versions import History, Version


def joined_history(shards: Sequence[History]) -> History:
    """Only the shards that have had the key count, if there are any."""
    chosen = [each for each in shards if each.has_existed] or shards
    return replace(
        chosen[0],
        versions=_without_departures(chosen),
        begins_at_ms=min(filter(None, (each.begins_at_ms for each in shards)), default=None),
        gaps=sorted(gap for each in chosen for gap in each.gaps),
        problem=next((each.problem for each in shards if each.problem), None),
        ends_at_ms=max(filter(None, (each.ends_at_ms for each in chosen)), default=None),
    )


def _without_departures(shards: Sequence[History]) -> Iterator[Version]:
    """A migration deletes the key from its old shard. That can be dated before or after its arrival."""
    numbered = (zip(repeat(number), each.versions) for number, each in enumerate(shards))
    holders: dict[object, int] = {}
    ordered = merge(*numbered, key=lambda each: _time_of(each[1]))
    for this, following in pairwise(chain(ordered, [None])):
        assert this is not None
        shard, version = this
        if version.type is not None:
            holders[version.name] = shard
        elif holders.get(version.name, shard) != shard or (following and _arrives(following, shard, version)):
            continue
        yield version


def _arrives(following: tuple[int, Version], old_shard: int, deletion: Version) -> bool:
    shard, version = following
    is_near = _time_of(version) - _time_of(deletion) < SECOND
    return shard != old_shard and version.name == deletion.name and version.type is not None and is_near


def _time_of(version: Version) -> int:
    return version.origin.time_ms or 0
