"""Deletes the archives of shards that have left the cluster, once no moment needs them."""

from collections.abc import Callable

from rdbkit.aof.archive.clusters import shard_stores
from rdbkit.aof.archive.index import Segment, read_index
from rdbkit.aof.locate import INDEX_NAME
from rdbkit.io.stores import Store
from rdbtool.common.units import HOUR


def drop_ended_shards(store: Store, followed_now: Callable[[], set[str]]) -> list[str]:
    """A shard goes when it ended before the archives of all the others begin."""
    stores, followed = (
        shard_stores(store),
        followed_now(),
    )  # In this order, a new shard is never taken for an old one.
    if not stores.keys() - followed:
        return []
    segments = {folder: _segments_in(each) for folder, each in stores.items()}
    if not followed or not all(map(segments.get, followed)):
        return []
    first_ms = min(segments[folder][0].first_ms for folder in followed)
    dropped = []
    for folder in sorted(stores.keys() - followed):
        # A segment that was left open has lasted for an hour at most.
        if all((each.last_ms or each.first_ms + HOUR) < first_ms for each in segments[folder][-1:]):
            store.delete(f"{folder}/{INDEX_NAME}", folder)
            dropped.append(folder)
    return dropped


def _segments_in(store: Store) -> list[Segment]:
    return [] if store.size(INDEX_NAME) is None else read_index(store).segments
