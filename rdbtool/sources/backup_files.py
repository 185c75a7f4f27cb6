"""Opens a backup as one RDB, whether it is a dump, a cluster's set or a differential backup."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from rdbkit.errors import Damaged
from rdbkit.io.encryption import Identity
from rdbkit.io.inputs import Input, OnProgress
from rdbkit.io.stores import Store
from rdbkit.stored.reading import StoredFile
from rdbtool.cluster.shard_sets import SetFolder, open_set, require_shards
from rdbtool.differential.frames import Base, is_differential
from rdbtool.differential.joining import joined
from rdbtool.sources.backup_catalog import SET_ENDING, not_as_described, read_set


class BackupFiles:
    """Checks each file of a store only once. `shown_name` is what messages call the store."""

    def __init__(self, store: Store, identities: Sequence[Identity], shown_name: str | None = None) -> None:
        self.store, self.identities, self._shown_name = store, identities, shown_name
        self._files: dict[str, StoredFile] = {}

    def name_of(self, file: str) -> str:
        return self.store.locate(file) if self._shown_name is None else f"{self._shown_name}/{file}"

    def file(self, name: str) -> StoredFile:
        return self._files.setdefault(name, StoredFile(self.store, name, self.identities, self.name_of(name)))

    def forget(self, name: str) -> None:
        del self._files[name]

    @contextmanager
    def open(self, name: str, sha256: str, on_progress: OnProgress | None) -> Iterator[Input]:
        with self._open_alone(name, sha256, on_progress) as opened, self.whole(opened, on_progress) as whole:
            yield whole

    @contextmanager
    def whole(self, opened: Input, on_progress: OnProgress | None) -> Iterator[Input]:
        """Joins a differential backup with its full backup."""
        if not is_differential(opened.head):
            yield opened
            return
        with joined(opened, partial(self._open_base, opened.name, on_progress)) as whole:
            yield whole

    @contextmanager
    def _open_base(self, needed_by: str, on_progress: OnProgress | None, base: Base) -> Iterator[Input]:
        with ExitStack() as stack:
            try:
                opened = stack.enter_context(self._open_alone(*base, on_progress))
            except Damaged:
                cause = f"this differential backup needs {base.file} beside it, which is missing or damaged"
                raise Damaged(cause, path=needed_by, hint="Look for another copy of that backup.") from None
            yield opened

    @contextmanager
    def _open_alone(self, name: str, sha256: str, on_progress: OnProgress | None) -> Iterator[Input]:
        if name.endswith(SET_ENDING):
            found = read_set(folder := SetFolder(self.store, name), sha256)
            require_shards(found, files := [self.file(folder.name_of(each.file)) for each in found.shards])
            opening = open_set(found, files, self.name_of(name), on_progress)
        elif self.file(name).can_give(sha256, on_progress):
            opening = self.file(name).open(on_progress)
        else:
            raise not_as_described(self.name_of(name))
        with opening as opened:
            yield opened
