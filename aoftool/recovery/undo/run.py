"""Makes the dataset as it is now, plus what one command or transaction destroyed."""

from collections.abc import Iterator
from typing import NamedTuple

from aoftool.choices import OnConflict
from aoftool.recovery.positions import command_at, unit_at
from aoftool.recovery.undo.chosen_command import ChosenCommand
from aoftool.recovery.undo.conflicts import HIDDEN_BY_GAP, Conflict, Conflicts
from aoftool.recovery.undo.destroyed import Destroyed
from aoftool.recovery.undo.libraries import restore_libraries
from aoftool.recovery.undo.merge import Merge
from aoftool.recovery.undo.writes import Write, WriteReader
from rdbkit.aof.log import Place
from rdbkit.errors import BadArgument
from rdbkit.protocol.reach import SCRIPTS, KeyName, Sweep
from rdbkit.text import printable
from server.dataset import Replay


class Undone(NamedTuple):
    replay: Replay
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


def undo(choice: ChosenCommand, policy: OnConflict) -> Undone:
    replay, place, log = choice.replay, choice.place, choice.replay.log
    command, unit = command_at(log, place)[0], unit_at(log, place)
    name, position = printable(command.verb.name), log.position(place)
    if not (unit.is_transaction or command.verb.writes):
        raise BadArgument(f"the command at {position} is {name}, which changes no data")
    replay.run_to(unit.start)
    reader, end = WriteReader(log, place.part, replay.now_ms), Place(place.part, unit.end)
    destroyed = Destroyed(replay, reader.writes_of_unit(unit.start.offset), end)

    conflicts, flushed_libraries = Conflicts(replay, destroyed), False
    merge = Merge(replay, destroyed) if policy is OnConflict.MERGE else None
    has_gap = any(part.replaces_all for part in log.parts[place.part + 1 :])
    if merge and has_gap:
        merge.give_up(HIDDEN_BY_GAP)
    for write in _later_writes(replay, reader, end):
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
    return Undone(
        replay=replay,
        name=name,
        position=position,
        time_ms=None if command.time_ms < 0 else command.time_ms,
        transaction=log.position(unit.start) if unit.is_transaction else None,
        writes=destroyed.write_count,
        restored=restored + libraries,
        created=sum(key in replay.database(db) for db, key in destroyed.created),
        has_gap=has_gap,
        conflicts=[*conflicts.values(), *library_conflicts],
        merged_into=merged_into,
    )


def _run_script(replay: Replay, script: Write) -> Write:
    """Returns the script with the keys that it changed, which need not be the keys that it names."""
    replay.run_to(script.place)
    written, swept = replay.run_and_watch(Place(script.place.part, script.end))
    return script._replace(written=written, sweep=Sweep(swept) if swept else None)


def _later_writes(replay: Replay, reader: WriteReader, start: Place) -> Iterator[Write]:
    yield from reader.writes_from(start.offset)
    for part in range(start.part + 1, len(replay.log.parts)):
        yield from WriteReader(replay.log, part, replay.now_ms).writes_from(0)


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
