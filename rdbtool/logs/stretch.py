"""Describes the commands of an AOF that a recovery takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rdbkit.aof.log import Log, Place


class Unit(NamedTuple):
    """A unit is a single command, or a whole transaction."""

    start: Place
    end: int
    is_transaction: bool
    is_choice_of_database: bool


@dataclass(frozen=True)
class Stretch:
    """Holds the commands of `log` before `stop`, except for `skipped`. An archive is narrowed to a window."""

    log: Log
    stop: Place
    skipped: Sequence[Unit] = ()  # These are in order. A SELECT inside one of them stays in force.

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
