"""Decides whether a backup can be a differential one, and keeps the index of the last full one for that."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from rdbkit.errors import BadArgument, Damaged, Denied, Unsupported
from rdbkit.io.durable import Draft, make_directory, remove_drafts
from rdbkit.io.encryption import Identity
from rdbkit.io.inputs import OnProgress
from rdbkit.io.relays import Write
from rdbkit.io.stores import Store
from rdbkit.rdb.read.checked_copy import CheckedCopy
from rdbkit.rdb.read.reader import Reader
from rdbkit.stored.writing import Packing
from rdbtool.common.notices import inform, notify
from rdbtool.common.units import HOUR
from rdbtool.diff._digest import SECRET_BYTES
from rdbtool.differential.frames import Base
from rdbtool.differential.index import Index, IndexWriter, RowSorter, read_index
from rdbtool.sources.backup_catalog import Backup


class CyclePlan(NamedTuple):
    full_every_ms: int
    cache: Path
    identities: Sequence[Identity] = ()  # With these, the index of an encrypted backup can be made again.

    def due_base(self, earlier: Sequence[Backup], packing: Packing, now_ms: int) -> Backup | None:
        """Returns the last full backup, unless the next is due. A run from cron can come a little early."""
        last = next((each for each in reversed(earlier) if each.base is None), None)
        period_ms = self.full_every_ms - min(self.full_every_ms // 20, HOUR)
        if last is None or last.keys is None or now_ms - last.taken_at_ms >= period_ms:
            return None
        if (last.producer or "").startswith("Dragonfly"):  # Its snapshots are never indexed.
            return None
        return last if set(last.recipients) == set(packing.recipients) else None


def usual_cache() -> Path:
    """systemd sets the first variable for a service that has `CacheDirectory=`."""
    if own := os.environ.get("CACHE_DIRECTORY"):
        return Path(own.split(":")[0])
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "rdbkit")


class Cycle:
    """Serves one run, which must hold the lock. Its temporary files last as long as `stack`."""

    def __init__(self, plan: CyclePlan, store: Store, name: str, packing: Packing, stack: ExitStack) -> None:
        import tempfile

        self._plan, self._store, self._packing, self._stack = plan, store, packing, stack
        place = os.path.realpath(store.locate()) if store.is_local else store.locate()
        if store.is_local and packing.recipients and plan.cache.resolve().is_relative_to(place):
            cause = "the cache would be inside the store, where its index would give encrypted keys away"
            raise BadArgument(cause, path=str(plan.cache), remedy="cache_directory")
        self._path = plan.cache / f"{name[:40]}-{hashlib.sha256(os.fsencode(place + name)).hexdigest()[:16]}"
        self._scratch: Path | None = None  # This is None if the cache cannot be written.
        with suppress(OSError):
            make_directory(plan.cache)
            remove_drafts(plan.cache, self._path.name)
            with tempfile.TemporaryFile(dir=plan.cache):
                self._scratch = plan.cache
        self._secret = os.urandom(SECRET_BYTES)
        self._unfinished: tuple[IndexWriter, Draft | None, str] | None = None
        self._index: Index | None = None
        self.base: Backup | None = None
        self.damaged_base: Backup | None = None

    def find_base(self, earlier: Sequence[Backup], now_ms: int, on_progress: OnProgress | None) -> None:
        """This comes before the server is asked for its snapshot, which it would not hold for long."""
        if (base := self._plan.due_base(earlier, self._packing, now_ms)) is None:
            return
        if not base.is_intact_in(self._store):
            notify(f"{base.file} is missing, damaged or unreadable, so this backup is a full one.")
            self.damaged_base = base
            return
        with suppress(OSError):
            self._index = read_index(self._stack.enter_context(self._path.open("rb")), base.sha256)
        if self._index is None and (self._plan.identities or not base.recipients):
            with suppress(Denied):  # The private keys are not this backup's.
                self.index_stored(base, self._plan.identities, on_progress)
        elif self._index is None:
            cause = f"{self._plan.cache} has no index of {base.file}, which is encrypted"
            notify(f"{cause}, so this backup is a full one.", "cache_directory")
        self.base = base if self._index else None

    def base_for(self, reader: Reader) -> Backup | None:
        from rdbtool.differential.passes import origin_of

        if self.base is not None and self._index is not None and origin_of(reader) != self._index.origin:
            inform(
                f"The snapshot is from another release than {self.base.file}, so this backup is a full one."
            )
            self.base = None
        return self.base

    def write_differences(self, reader: Reader, write: Write) -> CheckedCopy:
        from rdbtool.differential.passes import write_differences

        assert self.base is not None
        assert self._index is not None
        with closing(RowSorter(self._scratch)) as sorter:
            copy = write_differences(
                reader, write, Base(self.base.file, self.base.sha256), self._index, sorter
            )
        if sorter.failure is not None:
            notify(
                f"The new keys were not checked for repeats: {sorter.failure.strerror}.", "cache_directory"
            )
        return copy

    def copy_and_index(self, reader: Reader, write: Write) -> CheckedCopy:
        """Call `keep_index` once the backup is whole."""
        from rdbtool.differential.passes import indexed_copy, origin_of

        origin, self._unfinished = origin_of(reader), None
        with closing(RowSorter(self._scratch)) as sorter:
            copy = indexed_copy(reader, write, self._secret, sorter)
            with self._doing_without_index("The keys were not checked for repeats, and have no index"):
                draft, file = self._new_index_file()
                writer = IndexWriter(file, sorter, reader.source.name)
                self._unfinished = (writer, draft, origin) if origin and copy.keys is not None else None
        return copy

    def keep_index(self, backup: Backup) -> None:
        if self._unfinished is None:
            return
        writer, draft, origin = self._unfinished
        with self._doing_without_index(f"{backup.file} has no index"):
            self._index = writer.finish(backup.sha256, self._secret, origin)
            if draft is not None:  # Its checksum makes a sync needless.
                draft.publish(replace=True)
            elif backup.recipients:
                notify(
                    f"{self._plan.cache} cannot be written, so {backup.file} has no index.", "cache_directory"
                )

    def index_stored(
        self, backup: Backup, identities: Sequence[Identity], on_progress: OnProgress | None
    ) -> None:
        from rdbtool.sources.backup_files import BackupFiles

        files = BackupFiles(self._store, identities)
        try:
            with files.open(backup.file, backup.sha256, on_progress) as opened:
                self.copy_and_index(Reader(opened), len)
        except (Damaged, Unsupported) as error:
            notify(f"{error}, so no differential backup can follow it.")
        else:
            self.keep_index(backup)

    def _new_index_file(self) -> tuple[Draft | None, IO[bytes]]:
        import tempfile

        if self._scratch is None:
            return None, self._stack.enter_context(tempfile.TemporaryFile())
        draft = self._stack.enter_context(closing(Draft(self._path)))
        return draft, draft.file

    @contextmanager
    def _doing_without_index(self, outcome: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            notify(f"{outcome}: {error.strerror}.", "cache_directory")
