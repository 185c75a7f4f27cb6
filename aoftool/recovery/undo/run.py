"""Makes the dataset as it is now, plus what one command or transaction destroyed."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from aoftool.choices import OnConflict
from aoftool.recovery.conflict import HIDDEN_BY_GAP, NEEDS_A_SERVER, Conflict
from aoftool.recovery.positions import command_at, unit_at
from aoftool.recovery.swaps.changer import Changer, changing
from aoftool.recovery.swaps.swap_file import Swap, planned_swaps
from aoftool.recovery.swaps.versions import means_the_same
from aoftool.recovery.undo.chosen_command import ChosenCommand
from aoftool.recovery.undo.conflicts import Conflicts
from aoftool.recovery.undo.definitions import restore_definitions
from aoftool.recovery.undo.destroyed import Destroyed
from aoftool.recovery.undo.libraries import restore_libraries
from aoftool.recovery.undo.merge import MergeOfDestroyed
from rdbkit.aof.log import Place
from rdbkit.errors import BadArgument
from rdbkit.protocol.reach import SCRIPTS, KeyName
from rdbkit.text import printable
from rdbtool.logs.replay.real_server import DelegatedReplay
from rdbtool.logs.replay.result import Replayed
from rdbtool.logs.replay.run import replayed_by
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch, Unit
from rdbtool.logs.writes import WriteReader, run_script, writes_after
from server.dataset import Replay


class Undone(NamedTuple):
    result: "Replayed[_InShare]"
    name: str
    position: str
    time_ms: int | None
    transaction: str | None  # This is the position of the MULTI.
    writes: int
    restored: int  # Keys in conflict are not counted.
    created: int  # The command created this many keys that still exist.
    has_gap: bool  # The archive has a gap after the command.
    conflicts: list[Conflict]
    merged_into: list[KeyName]  # Later writes moved merged data into or out of these other keys.

    def swaps(self) -> Iterator[Swap]:
        return planned_swaps(path for each in self.result.values for path in each.plans)

    @property
    def libraries(self) -> list[tuple[bytes, bytes]]:
        """These are the names and sources of the libraries that were brought back."""
        return [library for each in self.result.values for library in each.libraries]

    @property
    def has_definitions(self) -> bool:
        """This is True if definitions of Search were brought back."""
        return any(each.has_definitions for each in self.result.values)


class _InShare(NamedTuple):
    restored: int
    created: int
    conflicts: list[Conflict]
    merged_into: list[KeyName]
    plans: list[Path]
    libraries: list[tuple[bytes, bytes]]
    has_definitions: bool


@contextmanager
def undo(
    choice: ChosenCommand, policy: OnConflict, settings: Settings, folder: Path | None = None
) -> Iterator[Undone]:
    """With a folder, the result is a plan of swaps in there, and not a dataset."""
    log, place = choice.log, choice.place
    command, unit = command_at(log, place)[0], unit_at(log, place)
    name, position = printable(command.verb.name), log.position(place)
    if not (unit.is_transaction or command.verb.writes):
        raise BadArgument(f"the command at {position} is {name}, which changes no data")
    writes = WriteReader(log, place.part, settings.clock_ms).writes_between(unit.start.offset, unit.end)
    sweeps = Counter(write.sweep is not None for write in writes)
    has_gap = any(part.replaces_all for part in log.parts[place.part + 1 :])
    task = partial(_undo_in_share, unit, policy, has_gap, folder)
    with replayed_by(
        task, Stretch(log, log.end), settings, touches_all=sweeps[True] > 0, keeps_keys=folder is None
    ) as result:
        conflicts = [conflict for each in result.values for conflict in each.conflicts]
        yield Undone(
            result=result,
            name=name,
            position=position,
            time_ms=None if command.time_ms < 0 else command.time_ms,
            transaction=log.position(unit.start) if unit.is_transaction else None,
            writes=sweeps.total(),
            restored=sum(each.restored for each in result.values),
            created=sum(each.created for each in result.values),
            has_gap=has_gap,
            conflicts=sorted(conflicts, key=lambda each: each.rank),
            merged_into=sorted(name for each in result.values for name in each.merged_into),
        )


def _undo_in_share(
    unit: Unit, policy: OnConflict, has_gap: bool, folder: Path | None, replay: Replay
) -> _InShare:
    log, end = replay.log, Place(unit.start.part, unit.end)
    replay.run_to(unit.start)
    destroyed = Destroyed(replay, writes_after(log, unit.start, replay.now_ms, end), end)

    conflicts, flushed_libraries = Conflicts(replay, destroyed), False
    merge = (
        MergeOfDestroyed(replay, destroyed, is_by_key=folder is not None)
        if policy is OnConflict.MERGE
        else None
    )
    if merge and (has_gap or isinstance(replay, DelegatedReplay)):
        merge.give_up(HIDDEN_BY_GAP if has_gap else NEEDS_A_SERVER)
    put_back = set[KeyName]()
    is_concerned = destroyed.has_keys or destroyed.libraries_before != destroyed.libraries_after
    for write in writes_after(log, end, replay.now_ms) if is_concerned else ():
        if merge:
            merge.take(write)
        if folder and write.name == "restore":
            put_back.update(name for name in write.written if name in destroyed)
        if not write.is_skipped:
            conflicts.note(run_script(replay, write) if write.name in SCRIPTS else write)
            flushed_libraries |= write.name == "function|flush"
    replay.run_to(log.end)
    if has_gap:
        conflicts.note_gap()

    with changing(replay, folder) as changer:
        for number, key in put_back & conflicts.keys():  # An earlier run has done this.
            if means_the_same(key, replay.database(number), destroyed.databases[number]):
                del conflicts[number, key]
                destroyed.databases[number].remove(key)
        merged_into = merge.settle(conflicts, changer.put) if merge else []
        restored = _restore_keys(changer, destroyed, conflicts, policy)
    libraries_now, definitions_now = dict(replay.libraries), replay.module_data
    libraries, library_conflicts = restore_libraries(
        replay.libraries, destroyed, policy, flushed_since=flushed_libraries
    )
    definitions, definition_conflicts = restore_definitions(replay, destroyed, policy)
    return _InShare(
        restored + libraries + definitions,
        sum(key in replay.database(db) for db, key in destroyed.created),
        [*(changer.loose_ends() | conflicts).values(), *library_conflicts, *definition_conflicts],
        merged_into,
        changer.plans,
        [(name, each.source) for name, each in replay.libraries.items() if libraries_now.get(name) != each],
        replay.module_data != definitions_now,
    )


def _restore_keys(changer: Changer, destroyed: Destroyed, conflicts: Conflicts, policy: OnConflict) -> int:
    """Returns how many keys were restored without a conflict."""
    restored = 0
    for number, kept in destroyed.databases.items():
        for key in kept:
            if (conflict := conflicts.get((number, key))) is None:
                restored += 1
            elif policy is OnConflict.KEEP_OLD:
                conflict.outcome = "kept-old"
            else:
                continue
            changer.put((number, key), kept)
    return restored
