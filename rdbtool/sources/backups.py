"""Our own backups as sources."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.cluster.shard_sets import open_set, read_set
from rdbtool.common.endpoints import option
from rdbtool.common.notices import inform
from rdbtool.common.units import moment_text
from rdbtool.sources.backup_catalog import choose_backup
from rdbtool.sources.base import LocalSource
from rdbtool.sources.files import DumpFile


@dataclass(frozen=True)
class ClusterBackup(LocalSource):
    kind = "a cluster's backup"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        with open_set(self.path, read_set(self.path), self.name, self.on_progress) as opened:
            yield Reader(opened)


@dataclass(frozen=True)
class BackupDirectory(LocalSource):
    kind = "a directory of backups"
    backup_name: str | None = option("--name")
    as_of_ms: int | None = option("--as-of")

    def open(self) -> AbstractContextManager[Reader]:
        backup = choose_backup(self.path, self.backup_name, self.as_of_ms)
        name = self.name_of(path := self.path / backup.file)
        keys = "" if backup.keys is None else f", with {counted(backup.keys, 'key')}"
        inform(f"Using the backup {name}, taken on {moment_text(backup.taken_at_ms)}{keys}.")
        chosen = (ClusterBackup if backup.shards else DumpFile)(name, path, on_progress=self.on_progress)
        return chosen.open()
