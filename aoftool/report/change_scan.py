"""Follows the keys of an AOF through its snapshots and commands, on a clock that suits it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from aoftool.report._changes import CELL_COUNT, Changes
from aoftool.report._key_table import KeyTable
from rdbkit.aof._scan import Scanner
from rdbkit.aof.log import Log
from rdbkit.errors import Unsupported
from rdbtool.common.units import DAY, HOUR, MINUTE, SECOND
from rdbtool.logs.times import Span

REMEMBERED_KEYS = 1_000_000

_MOST_STEPS = 48
_STEPS_MS = (
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(DAY << power for power in range(40)),
)
_FEWEST_SECONDS = 10  # Fewer seconds with writes show no usual rate.
_TICK_COMMANDS = 64
_PAUSE_SECONDS, _PAUSE_TICKS = 120, 16


class Clock(NamedTuple):
    """A tick is a second, or else `tick_commands` writes. Bursts are found by cells, and shown by steps."""

    origin_ms: int
    tick_commands: int
    cell_ticks: int
    step_ticks: int
    steps: int

    @property
    def longest_pause(self) -> int:
        """A longer pause, in cells, ends a burst."""
        return max((_PAUSE_TICKS if self.tick_commands else _PAUSE_SECONDS) // self.cell_ticks, 2)


def steps_of(span: Span | None) -> tuple[int, int, int]:
    """Returns the start, the length and the number of the timeline's steps."""
    if span is None:
        return 0, 1, 0
    step_ms = next(each for each in _STEPS_MS if span.last_ms // each - span.first_ms // each < _MOST_STEPS)
    return span.first_ms // step_ms * step_ms, step_ms, span.last_ms // step_ms - span.first_ms // step_ms + 1


def clock_of(log: Log, span: Span | None) -> Clock:
    totals = [part.survey.totals for part in log.parts if not part.is_snapshot]
    untimed = sum(each.commands for each in totals if not (each.stamps or each.seals))
    untimed += sum(each.unstamped for each in totals if each.stamps and not each.seals)
    writes = sum(verb.count for each in totals for verb in each.verbs.values() if verb.writes)
    if span is not None and 2 * untimed <= sum(each.commands for each in totals):
        marks = sum(each.stamps + each.seals for each in totals)
        if min(marks, (span.last_ms - span.first_ms) // SECOND) >= _FEWEST_SECONDS:
            first_ms, step_ms, steps = steps_of(span)
            return Clock(
                first_ms, 0, (span.last_ms - first_ms) // SECOND // CELL_COUNT + 1, step_ms // SECOND, steps
            )
    last_tick = max(writes - 1, 0) // _TICK_COMMANDS
    step_ticks = last_tick // _MOST_STEPS + 1
    return Clock(0, _TICK_COMMANDS, last_tick // CELL_COUNT + 1, step_ticks, last_tick // step_ticks + 1)


def read_snapshot(log: Log, index: int, table: KeyTable) -> None:
    """The keys of a snapshot that is too new to be read stay unknown."""
    if (part := log.parts[index]).replaces_all:
        table.flush()
    if part.has_preamble:
        with suppress(Unsupported):
            part.preamble().visit(table)


def scan(log: Log, table: KeyTable, changes: Changes, count: Callable[[Scanner, int], None]) -> list[Scanner]:
    """`table` has the first snapshot already. `count` must pass a part's writes on to `changes`."""
    scanners = []
    for index, part in enumerate(log.parts):
        if index:
            read_snapshot(log, index, table)
        scanners.append(scanner := log.commands(index))
        written_ms = int(part.source.status().st_mtime * SECOND) if log.is_loadable else 0
        changes.begin_part(index, written_ms, not part.is_snapshot)
        if part.is_snapshot:
            changes.run(scanner)
        else:
            count(scanner, index)
        scanner.forget_input()
    return scanners
