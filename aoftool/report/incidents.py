"""Turns bursts into incidents. A second scan finds their exact windows, and tells slot migrations apart."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypedDict

from aoftool.report._changes import Changes
from aoftool.report._key_table import KeyTable
from aoftool.report.bursts import CHANGES, LEAST_EXCESS, Burst, Change, Traffic, bursts_in
from aoftool.report.change_scan import Clock, read_snapshot, scan
from aoftool.report.effects import effect_of
from rdbkit.aof.log import Log, Place
from rdbkit.text import to_text

_MOST_BURSTS = 64
_MOST_GRAINS = 2048
_EXPLAINED = 0.9
_NEAR_SLOTS = 1024
_LEAST_ORDERED, _LEAST_EMPTIED = 0.6, 0.8


class IncidentPrefix(TypedDict):
    pattern: str
    changes: int


class Incident(TypedDict):
    """These are the fields of an entry of `incidents` or `migrations`."""

    db: int
    first_ms: int | None
    last_ms: int | None
    position: str
    before: str | None  # This is the position of the first command after the window, if there is one.
    deletions: int
    overwrites: int
    type_changes: int
    usual: int  # The usual traffic makes this many such changes in a window of that length.
    commands: list[str]
    prefixes: list[IncidentPrefix]
    revert: str


class _Series(NamedTuple):
    hash: int
    change: Change
    db: int
    command: str
    prefix: bytes


@dataclass(slots=True)
class _Grain:
    """Has the changes of one tick, or of a few ticks in a long burst."""

    first_tick: int
    first_ms: int
    start: Place
    last_tick: int = 0
    last_ms: int = 0
    last: tuple[int, int, int] = (0, 0, 0)  # This is a part, and where the write begins and ends.
    count: int = 0
    ordered: int = 0  # These keys were deleted right after a key of the same hash slot, or of a near one.


class _Window:
    def __init__(self, series: _Series, burst: Burst, clock: Clock) -> None:
        self.series, self.burst = series, burst
        # A burst can begin and end with too few changes for their cells to stand out.
        first_cell, end_cell = max(burst.first_cell - 1, 0), burst.last_cell + 2
        self.ticks = range(first_cell * clock.cell_ticks, end_cell * clock.cell_ticks)
        self._grain_ticks = len(self.ticks) // _MOST_GRAINS + 1
        self.usual_per_tick = burst.usual / clock.cell_ticks
        self._grains: dict[int, _Grain] = {}
        self._slots, self._last_slots = Counter[int](), deque[int](maxlen=2)
        self.kept: list[_Grain] = []

    def note(self, tick: int, time_ms: int, part: int, start: int, end: int, slot: int) -> None:
        if (grain := self._grains.get(tick // self._grain_ticks)) is None:
            grain = self._grains[tick // self._grain_ticks] = _Grain(tick, time_ms, Place(part, start))
        grain.last_tick, grain.last_ms, grain.last = tick, max(time_ms, grain.last_ms), (part, start, end)
        grain.count += 1
        if self.series.change == "deletions":
            self._slots[slot] += 1
            grain.ordered += any(abs(slot - each) <= _NEAR_SLOTS for each in self._last_slots)
            self._last_slots.append(slot)

    def narrow(self, weight: int) -> None:
        """Keeps the run of grains that has the most changes beyond twice the usual rate."""
        grains, level = [*self._grains.values()], 2 * self.usual_per_tick
        best, total, start, kept = 0.0, 0.0, 0, slice(0)
        for index, grain in enumerate(grains):
            total -= level * (grain.first_tick - grains[index - 1].last_tick - 1) if index > start else 0
            if total <= 0:
                total, start = 0, index
            total += weight * grain.count - level * self._grain_ticks
            if total > best:
                best, kept = total, slice(start, index + 1)
        self.kept = grains[kept]

    @property
    def count(self) -> int:
        return sum(each.count for each in self.kept)

    @property
    def usual(self) -> float:
        return self.usual_per_tick * (self.kept[-1].last_tick - self.kept[0].first_tick + 1)

    def is_migration(self, changes: Changes, weight: int) -> bool:
        """A migration deletes keys in the order of their hash slots, and leaves each slot empty."""
        excess = max(self.count - self.usual / weight, 1)
        emptied = sum(
            count for slot, count in self._slots.items() if changes.last_emptied(slot) >= self.ticks[0]
        )
        ordered = sum(each.ordered for each in self.kept)
        return ordered >= _LEAST_ORDERED * excess and emptied >= _LEAST_EMPTIED * excess


def incidents_in(
    log: Log, counted: Changes, clock: Clock, level: int
) -> tuple[list[Incident], list[Incident]]:
    """Returns the incidents and the slot migrations, oldest first. The caller fills in each `revert`."""
    largest = sorted(_telling(_bursts(counted, clock)), key=lambda each: -each[1].excess)[:_MOST_BURSTS]
    if not (windows := [_Window(series, burst, clock) for series, burst in largest]):
        return [], []
    has_deletions, weight = any(each.series.change == "deletions" for each in windows), 1 << level
    table = KeyTable(1 << 62, level, has_deletions)  # The first scan has found how small a sample must be.
    changes, by_series = Changes(table, effect_of, clock), defaultdict(list)
    for window in windows:
        by_series[window.series.hash].append(window)
    for number, own in by_series.items():
        first, last = min(each.ticks[0] for each in own), max(each.ticks[-1] for each in own)
        changes.watch(number, first, last, partial(_tell, own))
    read_snapshot(log, 0, table)
    scan(log, table, changes, lambda scanner, _: changes.run(scanner))
    for window in windows:
        window.narrow(weight)
    windows = [each for each in windows if each.kept]
    moves = [each for each in windows if each.is_migration(changes, weight)]
    incidents, migrations = (
        [_incident(log, group, weight) for group in _overlapping(chosen)]
        for chosen in ([each for each in windows if each not in moves], moves)
    )
    return incidents, migrations


def _tell(windows: Sequence[_Window], tick: int, *more: int) -> None:
    for window in windows:
        if tick in window.ticks:
            window.note(tick, *more)
            return


def _bursts(counted: Changes, clock: Clock) -> Iterator[tuple[_Series, Burst]]:
    """In a long AOF, a brief burst is lost in its cell's count, but stands out among the cells' peaks."""
    traffic = Traffic(counted, clock)
    for number, change, db, command, prefix, counts, peaks in counted.series_of_at_least(LEAST_EXCESS):
        series = _Series(number, CHANGES[change], db, command, prefix)
        found = [*bursts_in(counts, series.change, traffic)]
        # Without times, a tick's count depends only on how the clients' batches happen to alternate.
        for brief in (
            bursts_in(peaks, series.change, traffic)
            if clock.cell_ticks > 1 and not clock.tick_commands
            else ()
        ):
            peak = max(peaks[brief.first_cell : brief.last_cell + 1])
            if peak - brief.usual >= LEAST_EXCESS and not any(_overlap(brief, each) for each in found):
                found.append(brief._replace(usual=sum(counts) / len(traffic.active)))
        yield from ((series, each) for each in found)


def _overlap(first: Burst, second: Burst) -> bool:
    return first.first_cell <= second.last_cell and second.first_cell <= first.last_cell


def _telling(bursts: Iterable[tuple[_Series, Burst]]) -> list[tuple[_Series, Burst]]:
    """A change counts under several prefixes. The longest ones that explain a burst stand for it."""
    chosen: list[tuple[_Series, Burst]] = []
    for series, burst in sorted(bursts, key=lambda each: -len(each[0].prefix)):
        within = [
            (other, its)
            for other, its in chosen
            if other[1:4] == series[1:4] and other.prefix.startswith(series.prefix) and _overlap(burst, its)
        ]
        within = [each for each in within if each[0] != series]
        if sum(its.excess for _, its in within) < _EXPLAINED * burst.excess:
            chosen = [*(each for each in chosen if each not in within), (series, burst)]
    return chosen


def _overlapping(windows: Iterable[_Window]) -> list[list[_Window]]:
    groups: list[list[_Window]] = []
    for window in sorted(windows, key=lambda each: each.kept[0].start):
        near = (
            group
            for group in groups
            if group[0].series.db == window.series.db
            and any(each.kept[-1].last_tick + 1 >= window.kept[0].first_tick for each in group)
        )
        if (group := next(near, None)) is None:
            groups.append(group := [])
        group.append(window)
    return groups


def _incident(log: Log, windows: Sequence[_Window], weight: int) -> Incident:
    counts, prefixes = Counter[str](), Counter[bytes]()
    for window in windows:
        counts[window.series.change] += weight * window.count
        prefixes[re.sub(rb"[*?\[\\]", rb"\\\g<0>", window.series.prefix) + b"*"] += weight * window.count
    first_ms = min(grain.first_ms for each in windows for grain in each.kept)
    after = _place_after(log, *max(each.kept[-1].last for each in windows))
    return Incident(
        db=windows[0].series.db,
        first_ms=None if first_ms < 0 else first_ms,
        last_ms=None if first_ms < 0 else max(grain.last_ms for each in windows for grain in each.kept),
        position=log.position(windows[0].kept[0].start),
        before=log.position(after) if after else None,
        deletions=counts["deletions"],
        overwrites=counts["overwrites"],
        type_changes=counts["type_changes"],
        usual=round(sum(each.usual for each in windows)),
        commands=sorted({each.series.command.upper() for each in windows}),
        prefixes=[
            IncidentPrefix(pattern=to_text(glob), changes=count) for glob, count in prefixes.most_common()
        ],
        revert="",
    )


def _place_after(log: Log, index: int, start: int, end: int) -> Place | None:
    """Finds the first command after a write and the rest of its transaction, which begins at `start`."""
    for number, part in enumerate(log.parts[index:], index):
        scanner = part.scanner(range(start if number == index else part.survey.start, part.survey.end))
        is_open = False
        for _ in scanner:
            if not is_open and (number > index or scanner.start >= end):
                return Place(number, scanner.start)
            is_open = scanner.in_transaction
    return None
