"""Replays an AOF up to a place, leaving out the commands that the user names."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from aoftool.recovery.positions import Unit, parse_position, unit_at
from rdbkit.aof.log import Log, Place
from rdbkit.errors import BadArgument
from rdbtool.common.units import SECOND, moment_text
from rdbtool.logs.datasets import begin_replay
from rdbtool.logs.times import place_after

if TYPE_CHECKING:
    from server.dataset import Replay


class Recovered(NamedTuple):
    replay: "Replay"
    stopped_at: str | None  # This is None at the end of the AOF.
    skipped: list[str]
    warnings: list[str]


def recover(
    log: Log, *, until_ms: int | None, before: str | None, skips: Sequence[str], script_ms: int | None = None
) -> Recovered:
    """Given both a time and a position, it stops at whichever comes first."""
    warnings: list[str] = []
    parts = [parse_position(log, text).part for text in [*skips, *filter(None, [before])]]
    if until_ms is not None or not before:
        parts.append(log.part_at(until_ms))
    log = log.window(min(parts), max(parts))
    stop = log.end if until_ms is None else place_after(log, until_ms)
    if until_ms is not None:
        warnings += _doubts_about(log, until_ms)
    if before is not None:
        stop = min(stop, _place_before(log, before, warnings))
    units = sorted(
        unit for unit in {_skipped_unit(log, text, warnings) for text in skips} if unit.start < stop
    )
    if units and any(part.replaces_all for part in log.parts[units[0].start.part + 1 : stop.part + 1]):
        cause = f"{log.position(units[0].start)} is before a gap, and the base after that has its effect"
        raise BadArgument(cause, remedy="stop_before_gap")
    replay = begin_replay(log)
    replay.script_seconds = replay.script_seconds if script_ms is None else script_ms / 1000
    for unit in units:
        replay.run_to(unit.start)
        replay.pass_over(unit.end)
    replay.run_to(stop)
    if damaged := log.first_damage():
        warnings.append(f"The AOF is damaged past the place that was replayed: {damaged[1]}")
    if stop == log.end and log.goes_on:
        stop = Place(len(log.parts) - 1, log.parts[-1].survey.end)
    skipped = [log.position(unit.start) for unit in units]
    return Recovered(replay, None if stop == log.end else log.position(stop), skipped, warnings)


def _place_before(log: Log, text: str, warnings: list[str]) -> Place:
    place = parse_position(log, text)
    if place.offset == log.parts[place.part].survey.end:
        return place
    start = unit_at(log, place).start
    if log.parts[place.part].is_snapshot:
        warnings.append(f"{text} is inside the snapshot, so the output is no state that the server ever had.")
    if start != place:
        warnings.append(f"{text} is inside a transaction, so replay stops before its MULTI.")
    return start


def _skipped_unit(log: Log, text: str, warnings: list[str]) -> Unit:
    unit = unit_at(log, parse_position(log, text))
    if unit.is_transaction:
        warnings.append(f"{text} is part of a transaction, all of which is skipped.")
    elif unit.is_choice_of_database:
        raise BadArgument(f"{text} is a SELECT, without which later commands would go to the wrong database")
    return unit


def _doubts_about(log: Log, until_ms: int) -> list[str]:
    assumed_ms = log.assumed_opening_ms
    totals = [part.survey.totals for part in log.parts if part.survey.totals.commands]
    stamped_ms = next((each.first_ms for each in totals if each.stamps), 0)
    if assumed_ms < 0 or not totals or not totals[0].unstamped or until_ms >= stamped_ms - SECOND:
        return []
    return [
        f"The first commands have no timestamp, and count as from the base, {moment_text(assumed_ms)}. "
        f"If timestamps were turned on later, they can be from as late as {moment_text(stamped_ms)}."
    ]
