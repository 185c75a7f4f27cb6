"""Makes the dataset as it is now, plus what one command or transaction destroyed."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from aoftool.choices import OnConflict
from aoftool.recovery.positions import command_at, unit_at
from aoftool.recovery.undo.chosen_command import ChosenCommand
from aoftool.recovery.undo.conflicts import HIDDEN_BY_GAP, Conflict, Conflicts
from aoftool.recovery.undo.definitions import restore_definitions
from aoftool.recovery.undo.destroyed import Destroyed
from aoftool.recovery.undo.libraries import restore_libraries
from aoftool.recovery.undo.merge import Merge
from rdbkit.aof.log import Place
from rdbkit.errors import BadArgument
from rdbkit.protocol.reach import SCRIPTS, KeyName, Sweep
from rdbkit.text import printable
from rdbtool.logs.replay.real_server import DelegatedReplay
from rdbtool.logs.replay.result import Replayed
from rdbtool.logs.replay.run import replayed_by
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch, Unit
from rdbtool.logs.writes import Write, WriteReader, writes_after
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


class _InShare(NamedTuple):
    restored: int
    created: int
    conflicts: list[Conflict]
    merged_into: list[KeyName]


@contextmanager
def undo(choice: ChosenCommand, policy: OnConflict, settings: Settings) -> Iterator[Undone]:
    log, place = choice.log, choice.place
    command, unit = command_at(log, place)[0], unit_at(log, place)
    name, position = printable(command.verb.name), log.position(place)
    if not (unit.is_transaction or command.verb.writes):
        raise BadArgument(f"the command at {position} is {name}, which changes no data")
    writes = WriteReader(log, place.part, settings.clock_ms).writes_between(unit.start.offset, unit.end)
    sweeps = Counter(write.sweep is not None for write in writes)
    has_gap = any(part.replaces_all for part in log.parts[place.part + 1 :])
    task = partial(_undo_in_share, unit, policy, has_gap)
    with replayed_by(task, Stretch(log, log.end), settings, touches_all=sweeps[True] > 0) as result:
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
            conflicts=sorted(
                conflicts, key=lambda each: (each.db is None, each.first_write or (), each.db, each.key)
            ),
            merged_into=sorted(name for each in result.values for name in each.merged_into),
        )


def _undo_in_share(unit: Unit, policy: OnConflict, has_gap: bool, replay: Replay) -> _InShare:
    log, end = replay.log, Place(unit.start.part, unit.end)
    replay.run_to(unit.start)
    destroyed = Destroyed(replay, writes_after(log, unit.start, replay.now_ms, end), end)

    conflicts, flushed_libraries = Conflicts(replay, destroyed), False
    merge = Merge(replay, destroyed) if policy is OnConflict.MERGE else None
    if merge and (has_gap or isinstance(replay, DelegatedReplay)):
        merge.give_up(
            HIDDEN_BY_GAP if has_gap else "it is among keys whose commands only a real server can run"
        )
    is_concerned = destroyed.has_keys or destroyed.libraries_before != destroyed.libraries_after
    for write in writes_after(log, end, replay.now_ms) if is_concerned else ():
        if merge:
            merge.take(write)
        if not write.is_skipped:
            conflicts.note(_run_script(replay, write) if write.name in SCRIPTS else write)
            flushed_libraries |= write.name == "function|flush"
    replay.run_to(log.end)
    if has_gap:
        conflicts.note_gap()

    merged_into = merge.settle(conflicts) if merge else []
    restored = _restore_keys(replay, destroyed, conflicts, policy)
    libraries, library_conflicts = restore_libraries(
        replay.libraries, destroyed, policy, flushed_since=flushed_libraries
    )
    definitions, definition_conflicts = restore_definitions(replay, destroyed, policy)
    return _InShare(
        restored + libraries + definitions,
        sum(key in replay.database(db) for db, key in destroyed.created),
        [*conflicts.values(), *library_conflicts, *definition_conflicts],
        merged_into,
    )


def _run_script(replay: Replay, script: Write) -> Write:
    """Returns the script with the keys that it changed, which need not be the keys that it names."""
    replay.run_to(script.place)
    written, swept = replay.run_and_watch(Place(script.place.part, script.end))
    return script._replace(written=written, sweep=Sweep(swept) if swept else None)


def _restore_keys(replay: Replay, destroyed: Destroyed, conflicts: Conflicts, policy: OnConflict) -> int:
    """Returns how many keys were restored without a conflict."""
    restored = 0
    for number, kept in destroyed.databases.items():
        live = replay.database(number)
        for key in kept:
            if (conflict := conflicts.get((number, key))) is None:
                restored += 1
            elif policy is OnConflict.KEEP_OLD:
                conflict.outcome = "kept-old"
            else:
                continue
            kept.share(key, live)
    return restored
