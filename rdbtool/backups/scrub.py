"""Checks every backup in a store, and writes again the files that their parity can mend."""

import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rdbkit.damage.parity.layout import ENDING
from rdbkit.errors import Damaged, Error, Finding, Mended
from rdbkit.io.encryption import WrongKey
from rdbkit.io.inputs import OnProgress
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbkit.stored.reading import StoredFile
from rdbkit.stored.writing import write_parity_beside
from rdbkit.text import counted
from rdbtool.backups.locking import draft_label, locked
from rdbtool.sources.backup_catalog import (
    SET_ENDING,
    Backup,
    Unreadable,
    bad_sectors_as_damage,
    not_as_described,
    read_catalog,
    require_name,
    warn_of_undescribed,
)
from rdbtool.sources.backup_files import BackupFiles

State = Literal["sound", "healed", "mendable", "damaged"]


class Mendable(Finding):
    kind = "mendable"
    remedy = "heal"


class Scrubbed(NamedTuple):
    backup: Backup
    state: State
    # This is "hashes" if the records were not read, as without the private key, and "records" if they were.
    checked: Literal["hashes", "records"] = "hashes"
    problem: Error | None = None


class Scrub(NamedTuple):
    place: str
    backups: list[Scrubbed]
    unreadable: list[Unreadable]

    def count_of(self, state: State) -> int:
        return sum(each.state == state for each in self.backups) + (state == "damaged") * len(self.unreadable)

    @property
    def newest_data_ms(self) -> int | None:
        """This is the time of the newest data that the source which is furthest behind can be restored to."""
        good = [each.backup for each in self.backups if each.state != "damaged" and not each.backup.shrunk]
        newest = {each.backup.name: 0 for each in self.backups} | {
            each.name: each.created_at_ms or 0 for each in good
        }
        return min(newest.values(), default=0) or None

    @property
    def problem(self) -> Error | None:
        """Returns the gravest one."""
        problems = [each.problem for each in self.backups if each.problem]
        if damaged := self.count_of("damaged"):
            first = next(
                each for each in (*(e.error for e in self.unreadable), *problems) if isinstance(each, Damaged)
            )
            return Damaged(
                f"{counted(damaged, 'backup')} cannot be restored. The first is {first}", path=self.place
            )
        if mendable := self.count_of("mendable"):
            problems.append(
                Mendable(
                    f"there is damage in {counted(mendable, 'backup')}, and parity can mend it",
                    path=self.place,
                )
            )
        return next(iter(problems), None)


def scrub(files: BackupFiles, name: str | None, on_progress: OnProgress | None, *, heals: bool) -> Scrub:
    require_name(store := files.store, name)
    warn_of_undescribed(store, name)
    catalog, found = read_catalog(store, name), dict[str, Scrubbed]()
    for backup in catalog.backups:
        with warnings.catch_warnings(action="ignore", category=Mended):
            result = _scrubbed(files, backup, found.get(backup.base or ""), on_progress, heals)
        if result.state != "damaged" or store.size(backup.json_file):  # Otherwise it was pruned just now.
            found[backup.file] = result
    return Scrub(store.locate(), [*found.values()], catalog.unreadable)


def _scrubbed(
    files: BackupFiles, backup: Backup, base: Scrubbed | None, on_progress: OnProgress | None, heals: bool
) -> Scrubbed:
    state: State = "sound"
    try:
        if harmed := [*_harmed_files(files, backup, on_progress)]:
            state = "healed" if heals else "mendable"
        if harmed and heals:
            with locked(files.store, backup.name):
                for file in harmed if files.store.size(backup.json_file) else ():
                    _heal(file, backup, on_progress)
                    files.forget(file.name)
        if backup.base is not None and (base.state == "damaged" if base else _is_lost(files, backup.base)):
            raise Damaged(
                f"it needs {backup.base}, which is missing or damaged", path=files.name_of(backup.file)
            )
        if backup.keys is None or (backup.recipients and not files.identities):
            is_unchecked = backup.base and not base and not _has_parity(files, backup.base)
            cause = f"it needs {backup.base}, which has no JSON file and no parity to be checked by"
            problem = Finding(cause, path=files.name_of(backup.file)) if is_unchecked else None
            return Scrubbed(backup, state, problem=problem)
        with files.open(backup.file, backup.sha256, on_progress) as opened:
            if check_for_keeping(Reader(opened)).keys != backup.keys:
                raise not_as_described(opened.name)
    except FileNotFoundError:
        return Scrubbed(backup, "damaged", problem=not_as_described(files.name_of(backup.file)))
    except Damaged as error:
        return Scrubbed(backup, "damaged", problem=error)
    except WrongKey as error:
        return Scrubbed(backup, state, problem=error)
    return Scrubbed(backup, state, "records")


def _is_lost(files: BackupFiles, name: str) -> bool:
    """Judges a full backup whose JSON file is gone, and its hash with it. Its parity is what is left."""
    if name not in files.store.list():
        return True
    with bad_sectors_as_damage(files.name_of(name)):
        mending = None if name.endswith(SET_ENDING) else files.file(name).mending()
    # Parity that lies beside a file which has lost its end is not taken for that file's.
    return not mending.is_complete if mending else files.store.size(name + ENDING) is not None


def _has_parity(files: BackupFiles, name: str) -> bool:
    return not name.endswith(SET_ENDING) and files.file(name).mending() is not None


def _harmed_files(files: BackupFiles, backup: Backup, on_progress: OnProgress | None) -> Iterator[StoredFile]:
    """Yields the files that are damaged or have damaged parity, and raises Damaged for one beyond mending."""
    with bad_sectors_as_damage(files.name_of(backup.file)):
        for name, sha256 in backup.hashes_in(files.store).items():
            if not (file := files.file(name)).can_give(sha256, on_progress):
                raise not_as_described(file.shown_name)
            if not file.is_trusted or (backup.has_parity_files and not _has_sound_parity(file, on_progress)):
                yield file


def _has_sound_parity(file: StoredFile, on_progress: OnProgress | None) -> bool:
    mending = file.mending(on_progress)
    return mending is not None and mending.is_data_sound and not mending.parity_damage


def _heal(file: StoredFile, backup: Backup, on_progress: OnProgress | None) -> None:
    """The file is replaced only by one that has the hash which the backup was made with."""
    store, label = file.store, draft_label(backup.name)
    if not file.is_trusted:
        with store.publish(file.name, replace=True, label=label) as new:
            new.writelines(file.as_written())
    if backup.has_parity_files:
        write_parity_beside(store, file.name, label, on_progress)
