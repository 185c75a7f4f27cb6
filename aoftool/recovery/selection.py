"""Chooses the commands of an AOF by a time and by positions. A replay runs them, and a cut copies them."""

from collections.abc import Sequence
from dataclasses import dataclass

from aoftool.recovery.positions import boundary_at, parse_position, unit_at
from rdbkit.aof.log import Log, Place
from rdbkit.errors import BadArgument
from rdbtool.common.units import SECOND, moment_text
from rdbtool.logs.stretch import Stretch, Unit
from rdbtool.logs.times import place_after


@dataclass(frozen=True)
class Selection(Stretch):
    warnings: Sequence[str] = ()


def select(log: Log, *, until_ms: int | None, before: str | None, skips: Sequence[str]) -> Selection:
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
    return Selection(log, stop, units, warnings)


def _place_before(log: Log, text: str, warnings: list[str]) -> Place:
    place = parse_position(log, text)
    if place.offset == log.parts[place.part].survey.end:
        return place
    start = boundary_at(log, place)
    if log.parts[place.part].is_snapshot:
        warnings.append(f"{text} is inside the snapshot, so the output is no state that the server ever had.")
    if start != place:
        warnings.append(f"{text} is inside a transaction, so the output stops before its MULTI.")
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
