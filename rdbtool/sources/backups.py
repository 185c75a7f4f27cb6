"""Reads our own backups as sources."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from rdbkit.errors import BadArgument, Damaged
from rdbkit.io.encryption import Identity
from rdbkit.io.stores import Store
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.cluster.shard_sets import SetFolder, open_set, require_shards
from rdbtool.common.endpoints import option
from rdbtool.common.notices import inform
from rdbtool.common.units import moment_text
from rdbtool.sources.backup_catalog import Backup, usable_backups
from rdbtool.sources.backup_files import BackupFiles
from rdbtool.sources.base import Source
from rdbtool.sources.files import FileSource


@dataclass(frozen=True)
class StoreSource(Source):
    store: Store
    identities: Sequence[Identity] = option("--identity", default=())

    @property
    def can_be_reopened(self) -> bool:
        return True


@dataclass(frozen=True)
class ClusterBackup(StoreSource):
    kind = "a cluster's backup"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        found = (folder := SetFolder(self.store)).read_description()
        require_shards(found, files := folder.shard_files(found, self.identities))
        with open_set(found, files, self.name, self.on_progress) as opened:
            yield Reader(opened)


@dataclass(frozen=True)
class BackupDirectory(StoreSource):
    kind = "a directory of backups"

    backup_name: str | None = option("--name")
    as_of_ms: int | None = option("--as-of")

    @cached_property
    def files(self) -> BackupFiles:
        return BackupFiles(self.store, self.identities, self.name.rstrip("/"))

    @contextmanager
    def open(self) -> Iterator[Reader]:
        *earlier, backup = usable_backups(self.store, self.backup_name, self.as_of_ms)
        with ExitStack() as stack:
            try:
                reader = stack.enter_context(self.open_checked(backup))
            except Damaged as error:
                others = [each for each in earlier if backup.base not in {each.file, each.base} - {None}]
                older = "".join(f" An earlier backup is {each.file}." for each in others[-1:])
                error.hint = f"{error.hint}{older}"
                raise
            keys = "" if backup.keys is None else f", with {counted(backup.keys, 'key')}"
            inform(
                f"Using the backup {reader.source.name}, taken on {moment_text(backup.taken_at_ms)}{keys}."
            )
            yield reader

    @contextmanager
    def open_checked(self, backup: Backup) -> Iterator[Reader]:
        """Opens any one of the backups, even if it is flagged as shrunk."""
        if backup.recipients and not self.identities:  # This saves reading all of it for its hash.
            raise BadArgument(
                "the backup is encrypted", path=self.files.name_of(backup.file), remedy="identity"
            )
        with self.files.open(backup.file, backup.sha256, self.on_progress) as opened:
            yield Reader(opened)


@dataclass(frozen=True)
class DifferentialFile(FileSource):
    kind = "a differential backup"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        if self.stored is None:
            cause = "this is a differential backup, which needs its full backup beside it"
            raise BadArgument(cause, path=self.name, hint="Name its file, instead of piping it in.")
        files = BackupFiles(self.stored.store, self.stored.identities)
        with self.open_file() as opened, files.whole(opened, self.on_progress) as whole:
            yield Reader(whole)
