"""Takes one backup: a single pass streams, verifies, compresses, encrypts and hashes it."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from rdbkit.io.encryption import new_key_pair
from rdbkit.io.inputs import OnProgress
from rdbkit.io.relays import Write
from rdbkit.io.stores import Store, sha256_of
from rdbkit.rdb.dialects import TooNew
from rdbkit.rdb.read.checked_copy import CheckedCopy, checked_copy
from rdbkit.rdb.read.compatibility import SCANNED
from rdbkit.rdb.read.reader import Reader
from rdbkit.stored.writing import Packing, new_file
from rdbtool.backups.cycle import Cycle
from rdbtool.backups.locking import announced, draft_label, pending_name, write_json
from rdbtool.backups.shrinking import ShrinkCheck
from rdbtool.cluster.shard_sets import DESCRIPTION, SetFolder, ShardSet
from rdbtool.common.units import now_ms
from rdbtool.live.fetch import Received
from rdbtool.sources.backup_catalog import Backup
from rdbtool.sources.servers import ServerSource


@dataclass(frozen=True)
class Taker:
    store: Store
    name: str
    packing: Packing
    check: ShrinkCheck
    cycle: Cycle | None
    on_progress: OnProgress | None

    def take(self, reader: Reader) -> Backup:
        sync = reader.source.sync if isinstance(reader.source, Received) else None
        planned = replace(self._planned(reader.source.name), sync=sync)
        if self.cycle is None:
            return self._write(reader, planned, checked_copy)
        if base := self.cycle.base_for(reader):
            return self._write(reader, replace(planned, base=base.file), self.cycle.write_differences)
        self.cycle.keep_index(backup := self._write(reader, planned, self.cycle.copy_and_index))
        return backup

    def take_cluster(self, source: ServerSource) -> Backup:
        if self.cycle is None:
            return self._take_set(source, self.packing)
        if self.cycle.base is not None and (backup := self._take_cluster_differences(source, self.cycle)):
            return backup
        if not self.packing.recipients:
            return self._take_set(source, self.packing)
        # The index can be made only from the joined shards, so this run can open the set with its own key.
        recipient, identity = new_key_pair()
        backup = self._take_set(
            source, replace(self.packing, recipients=(*self.packing.recipients, recipient))
        )
        self.cycle.index_stored(backup, [identity], self.on_progress)
        return backup

    def _planned(self, source: str) -> Backup:
        return Backup.planned(self.name, now_ms(), source).packed_by(self.packing, self.store)

    def _write(self, reader: Reader, planned: Backup, fill: Callable[[Reader, Write], CheckedCopy]) -> Backup:
        label = draft_label(self.name)
        with announced(self.store, planned):
            with new_file(
                self.store, planned.file, self.packing, label=label, on_progress=self.on_progress
            ) as file:
                keys, faults, facts = fill(reader, file.write)
            backup = replace(
                planned,
                created_at_ms=planned.created_at_ms or facts.created_at_ms,
                producer=facts.producer,
                point_in_time=SCANNED.encode() not in facts.aux,
                keys=keys,
                checked="checksum" if keys is None else "records",
                faults=self.packing.shown(faults),
                rdb_bytes=facts.size,
                bytes=file.bytes,
                sha256=file.sha256,
            )
            write_json(self.store, backup := self.check.applied_to(backup, backup.nodes), backup.json_file)
        return backup

    def _take_cluster_differences(self, source: ServerSource, cycle: Cycle) -> Backup | None:
        """Returns None if the shards turn out not to suit the full backup."""
        planned = self._planned(source.name)
        with suppress(TooNew), source.fetched_set(is_hidden=bool(self.packing.recipients)) as (found, opened):
            if base := cycle.base_for(reader := Reader(opened)):
                planned = replace(_timed_by(found, planned), base=base.file, nodes=found.nodes)
                return self._write(reader, planned, cycle.write_differences)
        return None

    def _take_set(self, source: ServerSource, packing: Packing) -> Backup:
        """In a directory the set is renamed when it is whole. In a bucket only its JSON file shows that."""
        from rdbtool.cluster.snapshots import take_set

        store, planned = self.store, replace(self._planned(source.name), shards=1)
        if not store.is_local:
            planned = replace(planned, named_at_ms=planned.taken_at_ms)
        folder = SetFolder(store, pending_name(planned, "set") if store.is_local else planned.file)
        with nullcontext() if store.is_local else announced(store, planned):
            found = take_set(source.without_progress(), folder, packing, self.on_progress)
            backup = replace(
                _timed_by(found, planned),
                producer=found.producer,
                point_in_time=found.point_in_time,
                keys=sum(each.keys for each in found.shards) if found.is_readable else None,
                checked="records" if found.is_readable else "checksum",
                faults=found.faults,
                rdb_bytes=found.rdb_bytes,
                bytes=sum(each.bytes for each in found.shards),
                sha256=sha256_of(store, folder.name_of(DESCRIPTION)),
                shards=len(found.shards),
            )
            backup = self.check.applied_to(backup, found.nodes if found.is_readable else {})
            with announced(store, backup) if store.is_local else nullcontext():
                if store.is_local:
                    store.rename(folder.name, backup.file)
                write_json(store, backup, backup.json_file)
        return backup


def _timed_by(found: ShardSet, planned: Backup) -> Backup:
    times = [each.taken_at_ms for each in found.shards]
    return replace(
        planned,
        taken_at_ms=max(planned.taken_at_ms, *times),  # The backup holds no write later than this.
        created_at_ms=min(times),
        spread_ms=found.spread_ms,
        sync=found.sync,
    )
