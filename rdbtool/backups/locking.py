"""Keeps two runs off one source's backups, and cleans up after a run that was killed.

A backup counts once its JSON file has its name. Until then, and while the backup is being deleted, that file
has a pending name. So a run can always finish or undo what an earlier one began.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rdbkit.errors import Error
from rdbkit.io.stores import Store
from rdbtool.sources.backup_catalog import Backup, read_backup


@contextmanager
def locked(store: Store, name: str) -> Iterator[None]:
    """Locks this source's backups, and deletes the temporary files that a killed run left behind."""
    try:
        with store.lock(name, "another backup or prune of this source is running", "Wait for it to end."):
            _clean_up(store, name)
            try:
                yield
            except BaseException:
                with suppress(OSError):
                    _clean_up(store, name)
                raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or store.locate()
        raise


def draft_label(name: str) -> str:
    """No name holds a `~`, so one source's temporary files cannot be taken for another's."""
    return f"{name}~"


def pending_name(backup: Backup, part: str = "json") -> str:
    return f".{draft_label(backup.name)}.{backup.taken_at_ms}-{part}.tmp"


def _clean_up(store: Store, name: str) -> None:
    """A pending JSON file gets its name if all of its data is there."""
    for file in store.list():
        if file.startswith(f".{draft_label(name)}.") and file.endswith(".tmp"):
            with suppress(Error):
                if store.size(file) and (backup := read_backup(store, file)).is_whole_in(store):
                    store.rename(file, backup.json_file)
            store.delete(file)
