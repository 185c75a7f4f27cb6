"""Finds the versions of a key in a series of backups, or in one dump."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from rdbkit.errors import Damaged, Error, Unsupported
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader
from rdbtool.common.notices import notify
from rdbtool.history.spool import VersionSpool
from rdbtool.history.states import State, compare, event_between, version_of
from rdbtool.history.versions import History, Origin, Query, Version
from rdbtool.sources.backup_catalog import Backup, read_catalog, require_name
from rdbtool.sources.backups import BackupDirectory
from rdbtool.sources.base import Source
from rdbtool.sources.identify import open_dataset

_States = dict[int, State]  # The keys are databases.


def history_in_dump(source: Source, query: Query) -> History:
    with open_dataset(source) as reader:
        states = _states_in(reader, query)
        origin = Origin("dump", reader.facts.created_at_ms, source.name)
    return History("dump", [*_versions_between(None, states, origin, query)], bool(states), origin.time_ms)


def history_in_backups(source: BackupDirectory, query: Query, scratch: Path) -> History:
    """A backup that cannot be read is the history's problem, and the others are still compared."""
    require_name(store := source.store, source.backup_name, may_be_several=False)
    backups, unreadable = read_catalog(store, source.backup_name)
    problems: list[Error] = [
        each.error for each in unreadable if query.overlaps(each.taken_at_ms, each.taken_at_ms)
    ]
    needed = _needed(backups, query)
    earlier: _States | None = None
    has_existed = False
    with (spool := VersionSpool(scratch / "versions")).writing():
        for backup in needed:
            try:
                with source.open_checked(backup) as reader:
                    states = _states_in(reader, query)
            except (Damaged, Unsupported) as error:
                problems.append(error)
                continue
            if query.overlaps(backup.taken_at_ms, backup.taken_at_ms):
                origin = Origin("backup", backup.taken_at_ms, backup.file)
                for version in _versions_between(earlier, states, origin, query):
                    spool.add(version)
            earlier, has_existed = states, has_existed or bool(states)
    for problem in problems[1:]:
        notify(f"{problem}, so that backup is left out.")
    begins_at_ms = backups[0].taken_at_ms if backups else None
    return History("backups", spool, has_existed, begins_at_ms, problem=next(iter(problems), None))


def _needed(backups: list[Backup], query: Query) -> list[Backup]:
    """The last backup before the period shows whether the first one in it has a new version."""
    in_time = [each for each in backups if query.overlaps(each.taken_at_ms, None)]
    too_early = sum(not query.overlaps(None, each.taken_at_ms) for each in in_time)
    return in_time[max(too_early - 1, 0) :]


def _states_in(reader: Reader, query: Query) -> _States:
    records = chain.from_iterable(reader.batches(query.selection, checked=True))
    return {each.db: State.of(each) for each in records if isinstance(each, Record)}


def _versions_between(
    earlier: _States | None, later: _States, origin: Origin, query: Query
) -> Iterator[Version]:
    for db in sorted({*(earlier or ()), *later}):
        old, new = (earlier or {}).get(db), later.get(db)
        comparison = compare(old, new, query)
        if old is None or new is None or comparison.changes.count:
            event = event_between(old, new is not None, origin, is_first=earlier is None)
            yield version_of(origin, event, (db, query.key), new, comparison, query)
