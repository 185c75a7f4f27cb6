"""Reads and writes the file that marks the archive of a cluster. Each shard has an archive in a folder."""

import json
import re
from dataclasses import asdict, dataclass, field

from rdbkit.aof.locate import SHARDS_NAME
from rdbkit.io.metadata_files import MetadataFormat, typed
from rdbkit.io.places import open_store
from rdbkit.io.stores import Store

FORMAT = MetadataFormat("rdbkit-cluster-archive", 1, "a cluster's archive", longest_bytes=64 << 20)
SHARD_FOLDER = re.compile(r"shard-\d{3,}")


@dataclass(frozen=True)
class FollowedShard:
    """Says which master a shard had when it was last seen."""

    node: str
    epoch: int
    host: str
    port: int
    slots: str


@dataclass(frozen=True)
class Roster:
    """Only the follower needs the fields. What a shard held at a moment is in its own archive."""

    shards: dict[str, FollowedShard] = field(default_factory=dict)  # The keys are folders.
    last_number: int = 0
    is_encrypted: bool = False
    is_copy: bool = False


def read_roster(store: Store) -> Roster:
    with FORMAT.read(store, SHARDS_NAME) as document:
        roster = typed(document, Roster)
        if not all(map(SHARD_FOLDER.fullmatch, roster.shards)):
            raise ValueError(SHARDS_NAME)
    return roster


def write_roster(store: Store, roster: Roster) -> None:
    document = {"format": FORMAT.name, "version": FORMAT.newest_version, **asdict(roster)}
    with store.publish(SHARDS_NAME, replace=True) as file:
        file.write(json.dumps(document, indent=1).encode() + b"\n")


def shard_stores(store: Store) -> dict[str, Store]:
    return {name: open_store(store.locate(name)) for name in store.list() if SHARD_FOLDER.fullmatch(name)}
