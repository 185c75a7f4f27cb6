"""Chooses the commands of an AOF by a time and by positions. A replay runs them, and a cut copies them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aoftool.recovery.positions import Unit, parse_position, unit_at
from rdbkit.aof.log import Log, Place
from rdbkit.errors import BadArgument
from rdbtool.common.units import SECOND, moment_text
from rdbtool.logs.times import place_after


class Selection(NamedTuple):
    """Holds the commands of `log` before `stop`, except for `skipped`. An archive is narrowed to a window."""

    log: Log
    stop: Place
    skipped: list[Unit]  # These are in order. A SELECT inside one of them stays in force.
    warnings: list[str]

    @property
    def stopped_at(self) -> str | None:
        """This is None at the end of the AOF."""
        log = self.log
        if self.stop != log.end:
            return log.position(self.stop)
        return log.position(Place(len(log.parts) - 1, log.parts[-1].survey.end)) if log.goes_on else None

    @property
    def skipped_positions(self) -> list[str]:
        return [self.log.position(unit.start) for unit in self.skipped]

    @property
    def parts(self) -> range:
        """These parts make up the data. A base in an archive replaces all the parts before it."""
        reached = self.log.parts[: self.stop.part + 1]
        first = max((index for index, part in enumerate(reached) if part.replaces_all), default=0)
        return range(first, len(reached))

    def end_in(self, index: int) -> int:
        """Returns the offset at which the chosen commands of that part end. Damage is never included."""
        return min(self.stop, Place(index, self.log.parts[index].survey.end)).offset

    def skipped_in(self, index: int) -> list[range]:
        return [range(unit.start.offset, unit.end) for unit in self.skipped if unit.start.part == index]

    def ranges_in(self, index: int) -> Iterator[range]:
        """Yields the bytes of that part's chosen commands. Each range holds whole transactions."""
        start, end = self.log.parts[index].survey.start, self.end_in(index)
        for skipped in (*self.skipped_in(index), range(end, end)):
            if start < skipped.start:
                yield range(start, skipped.start)
            start = skipped.stop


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
    start = unit_at(log, place).start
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
