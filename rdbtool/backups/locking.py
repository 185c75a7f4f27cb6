"""Keeps two runs off one source's backups, and cleans up after a run that was killed.

A backup counts once its JSON file has its name. While a backup is being made or deleted, a JSON file with a
pending name describes it. So a run can always finish or undo what an earlier one began.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rdbkit.damage.parity.layout import ENDING
from rdbkit.errors import Damaged, Denied, Unreachable, Unsupported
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
            except BaseException as error:
                # A JSON file whose request got no answer may yet appear, and then needs its data.
                if not (isinstance(error, Unreachable) and (error.path or "").endswith(".json")):
                    with suppress(OSError, Unreachable):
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
    return f".{draft_label(backup.name)}.{backup.stem.rpartition('-')[2]}-{part}.tmp"


@contextmanager
def announced(store: Store, backup: Backup) -> Iterator[None]:
    """Lets a later run find the files of this backup, if the block does not get to publish its JSON file."""
    write_json(store, backup, pending_name(backup))
    yield
    with suppress(Unreachable):  # The backup counts, and a later run can delete this file.
        store.delete(pending_name(backup))


def write_json(store: Store, backup: Backup, name: str) -> None:
    with store.publish(name, label=draft_label(backup.name)) as file:
        file.write(backup.as_json().encode())


def delete_data(store: Store, backup: Backup) -> None:
    if backup.shards and store.is_local:  # A part of the folder must not stay behind under its name.
        with suppress(FileNotFoundError):
            store.rename(backup.file, pending_name(backup, "set"))
        store.delete(pending_name(backup, "set"))
    else:
        store.delete(backup.file, backup.file + ENDING)


def _clean_up(store: Store, name: str) -> None:
    """Credentials that may not delete leave everything to a later run whose credentials may."""
    names = store.list()
    with suppress(Denied):
        for file in names:
            if file.startswith(f".{draft_label(name)}.") and file.endswith(".tmp"):
                with suppress(Damaged, Unsupported):
                    if store.size(file) and (backup := read_backup(store, file)).json_file not in names:
                        _settle(store, backup, file)
                store.delete(file)


def _settle(store: Store, backup: Backup, pending: str) -> None:
    """A pending JSON file gets its name if it describes data that is all there."""
    if backup.sha256 and backup.is_whole_in(store):
        store.rename(pending, backup.json_file)
        return
    store.drop_uploads(backup.stem)
    delete_data(store, backup)
