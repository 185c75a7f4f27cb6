"""Reads our own backups as sources."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from rdbkit.errors import Damaged
from rdbkit.io.inputs import OnProgress, open_input
from rdbkit.io.stores import LocalStore
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.cluster.shard_sets import SetFolder, open_set
from rdbtool.common.endpoints import option
from rdbtool.common.notices import inform
from rdbtool.common.units import moment_text
from rdbtool.sources.backup_catalog import Backup, choose_backup
from rdbtool.sources.base import LocalSource


@dataclass(frozen=True)
class ClusterBackup(LocalSource):
    kind = "a cluster's backup"

    def open(self) -> AbstractContextManager[Reader]:
        return _open_cluster(SetFolder(LocalStore(self.path)), self.name, self.on_progress)


@dataclass(frozen=True)
class BackupDirectory(LocalSource):
    kind = "a directory of backups"

    backup_name: str | None = option("--name")
    as_of_ms: int | None = option("--as-of")

    @contextmanager
    def open(self) -> Iterator[Reader]:
        backup = choose_backup(LocalStore(self.path), self.backup_name, self.as_of_ms)
        name = self.name_of(self.path / backup.file)
        keys = "" if backup.keys is None else f", with {counted(backup.keys, 'key')}"
        inform(f"Using the backup {name}, taken on {moment_text(backup.taken_at_ms)}{keys}.")
        with self._open(backup) as reader:
            yield reader

    def open_checked(self, backup: Backup) -> AbstractContextManager[Reader]:
        """Opens any one of the backups, even if it is flagged as shrunk."""
        if not backup.matches_hash_in(LocalStore(self.path)):
            cause = "the backup is missing, or is not the file that its JSON file describes"
            raise Damaged(cause, path=self.name_of(self.path / backup.file))
        return self._open(backup)

    @contextmanager
    def _open(self, backup: Backup) -> Iterator[Reader]:
        store, name = LocalStore(self.path), self.name_of(self.path / backup.file)
        if backup.shards:
            with _open_cluster(SetFolder(store, backup.file), name, self.on_progress) as reader:
                yield reader
            return
        with (
            store.read(backup.file) as file,
            open_input(file, name=name, on_progress=self.on_progress) as opened,
        ):
            yield Reader(opened)


@contextmanager
def _open_cluster(folder: SetFolder, name: str, on_progress: OnProgress | None) -> Iterator[Reader]:
    with open_set(folder, folder.read_verified(), name, on_progress) as opened:
        yield Reader(opened)
