"""Replays the archive of each shard of a cluster, and joins the results into one dataset."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rdbkit.io.encryption import new_key_pair
from rdbkit.io.inputs import OnProgress
from rdbkit.io.stores import LocalStore
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read.checked_copy import checked_copy
from rdbkit.rdb.read.reader import Reader
from rdbkit.stored.writing import Packing, new_file
from rdbtool.cluster._placement import Placement
from rdbtool.cluster.moments import ShardAt
from rdbtool.cluster.shard_sets import SetFolder, Shard, open_set
from rdbtool.cluster.snapshots import Fetched, as_set, settled
from rdbtool.logs.datasets import replayed_to
from rdbtool.logs.replay.settings import Settings


class Joined(NamedTuple):
    reader: Reader
    commands: int


@contextmanager
def joined(
    shards: Sequence[ShardAt], moment_ms: int, settings: Settings, name: str, on_progress: OnProgress | None
) -> Iterator[Joined]:
    """The shards wait in temporary files. These have names, so they are encrypted if the archive is."""
    keys = dict([new_key_pair()] if any(each.archive.layout.is_encrypted for each in shards) else [])
    packing, shared = Packing(recipients=(*keys,)), {slot for each in shards for slot in each.importing}
    with tempfile.TemporaryDirectory(prefix="rdbkit-", dir=settings.scratch) as path:
        folder, fetched, ledger, commands = SetFolder(LocalStore(Path(path))), [], Ledger(), 0
        for number, shard in enumerate(shards):
            placement, file_name = Placement(shard.slots, shared), f"{number}.rdb{packing.ending}"
            with (
                replayed_to(shard.stretch, settings) as reader,
                new_file(folder.store, file_name, packing) as file,
            ):
                copy = checked_copy(reader, file.write, placement)
                ledger.add(reader.facts.uncarried.losses)
                commands += reader.commands
            count = (copy.keys or 0) - placement.foreign_keys
            described = Shard(
                file_name,
                "",
                shard.archive.name,
                False,
                moment_ms,
                count,
                0,
                file.bytes,
                file.sha256,
                placement.db,
                [],
            )
            fetched.append(Fetched.of(described, placement, copy, None))
        found = as_set([*settled(shards, fetched)], fetched, packing, is_scanned=False)
        files = [each.trusted() for each in folder.shard_files(found, [*keys.values()])]
        with open_set(found, files, name, on_progress) as opened:
            (whole := Reader(opened)).facts.uncarried = ledger
            yield Joined(whole, commands)
