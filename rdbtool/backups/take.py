"""Takes one backup: a single pass streams, verifies, compresses and hashes it."""

from dataclasses import replace
from typing import NamedTuple

from rdbkit.io.stores import Store, sha256_of
from rdbkit.rdb.read.compatibility import SCANNED
from rdbkit.rdb.read.compressed_copy import write_compressed_copy
from rdbkit.rdb.read.reader import Reader
from rdbtool.backups.locking import draft_label, pending_name
from rdbtool.cluster.shard_sets import DESCRIPTION, SetFolder
from rdbtool.live.fetch import Received
from rdbtool.sources.backup_catalog import Backup
from rdbtool.sources.servers import ServerSource

_TELLING_BYTES = 1 << 20  # Below this size, only the number of keys shows shrinkage.


class ShrinkCheck(NamedTuple):
    """A backup is flagged if it has lost more than `limit`, a share from 0 to 1, against `baseline`."""

    baseline: Backup | None
    limit: float

    def applied_to(self, backup: Backup) -> Backup:
        return replace(
            backup, shrunk=self.baseline is not None and shrinkage(self.baseline, backup) > self.limit
        )


def take(reader: Reader, store: Store, planned: Backup, check: ShrinkCheck) -> Backup:
    with store.publish(planned.file, label=draft_label(planned.name)) as file:
        packed = write_compressed_copy(reader, file)
        facts = packed.facts
        backup = replace(
            planned,
            created_at_ms=facts.created_at_ms,
            producer=facts.producer,
            point_in_time=SCANNED.encode() not in facts.aux,
            keys=packed.keys,
            checked="checksum" if packed.keys is None else "records",
            faults=packed.faults,
            sync=reader.source.sync if isinstance(reader.source, Received) else None,
            rdb_bytes=facts.size,
            bytes=file.tell(),
            sha256=packed.sha256,
        )
        _write_pending(store, backup := check.applied_to(backup))
    store.rename(pending_name(backup), backup.json_file)
    return backup


def take_cluster(source: ServerSource, store: Store, planned: Backup, check: ShrinkCheck) -> Backup:
    from rdbtool.cluster.snapshots import take_set

    folder = SetFolder(store, pending_name(planned, "set"))
    found = take_set(source.without_progress(), folder, source.on_progress)
    times = [each.taken_at_ms for each in found.shards]
    backup = replace(
        planned,
        taken_at_ms=max(planned.taken_at_ms, *times),  # The backup holds no write later than this.
        created_at_ms=min(times),
        producer=found.producer,
        point_in_time=found.point_in_time,
        keys=sum(each.keys for each in found.shards) if found.is_readable else None,
        checked="records" if found.is_readable else "checksum",
        faults=found.faults,
        sync=found.sync,
        rdb_bytes=found.rdb_bytes,
        bytes=sum(each.bytes for each in found.shards),
        sha256=sha256_of(store, folder.name_of(DESCRIPTION)),
        shards=len(found.shards),
        spread_ms=found.spread_ms,
    )
    _write_pending(store, backup := check.applied_to(backup))
    store.rename(folder.name, backup.file)
    store.rename(pending_name(backup), backup.json_file)
    return backup


def _write_pending(store: Store, backup: Backup) -> None:
    with store.publish(pending_name(backup), label=draft_label(backup.name)) as file:
        file.write(backup.as_json().encode())


def shrinkage(baseline: Backup, backup: Backup) -> float:
    """Returns the share of the keys or of the bytes that is gone, whichever is larger."""
    if baseline.keys is None or backup.keys is None:
        return (baseline.bytes - backup.bytes) / max(baseline.bytes, 1)
    by_keys = (baseline.keys - backup.keys) / max(baseline.keys, 1)
    is_telling = baseline.rdb_bytes >= _TELLING_BYTES
    return max(by_keys, (baseline.rdb_bytes - backup.rdb_bytes) / baseline.rdb_bytes if is_telling else 0)
