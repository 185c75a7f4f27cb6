"""Finds the spans in which one kind of change is far more frequent than in the rest of the AOF.

Only cells with writes count, so an idle server does not lower the usual rate.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias, get_args

from aoftool.report._changes import Changes
from aoftool.report.change_scan import Clock

Change: TypeAlias = Literal["deletions", "overwrites", "type_changes"]

CHANGES: tuple[Change, ...] = get_args(Change)
LEAST_EXCESS = 100

_LEAST_RATIO = 3
_MOST = 0.9
_FEWEST_USUAL_CELLS = 3
_LEAST_USUAL_SHARE = 0.1  # The cells that show the usual rate must be this share of a burst's length.
_LONG_BATCH_SHARE = 0.15
_ROUNDS = 3
_ROUTINE_RUNS = 3.1  # Four runs of about one size add up to more than this many.


class Burst(NamedTuple):
    first_cell: int
    last_cell: int
    excess: float
    usual: float  # This is the usual count of a cell.


class Traffic:
    """Sorts the cells by what all series together do in them."""

    def __init__(self, counted: Changes, clock: Clock) -> None:
        deleted, _, retyped, self.created, repeated, self.written = counted.by_cell()
        self.longest_pause = clock.longest_pause
        self.active = [at for at, count in enumerate(self.written) if count]
        # No steady traffic does nothing but destroy.
        self.ruinous = self._filled_by([*map(sum, zip(deleted, retyped, strict=True))])
        # A bulk load has nothing to overwrite or delete, so it shows no usual rate of those.
        self.loading = self._filled_by(self.created)
        # Without times, a long batch of one command thins out all other traffic.
        alike, commands = self._filled_by(repeated), counted.repeated_commands()
        runs = (
            [*run]
            for command, run in groupby(self.active, lambda at: at in alike and commands[at])
            if command
        )
        longest = _LONG_BATCH_SHARE * (len(self.active) - len(self.loading))
        self.batches = {at for run in runs if len(run) > longest for at in run}
        self.mixed = {*self.active} - self.loading - self.batches

    def _filled_by(self, counts: Sequence[int]) -> set[int]:
        return {at for at in self.active if counts[at] >= _MOST * self.written[at]}


def bursts_in(counts: Sequence[int], change: Change, traffic: Traffic) -> Iterator[Burst]:
    """A large burst raises the mean, and so can hide a smaller one until the next round."""
    cells = traffic.active
    for _ in range(_ROUNDS):
        found = _bursts_among(cells, cells, counts, change, traffic)
        if not found and len(mixed := [at for at in cells if at in traffic.mixed]) < len(cells):
            found = _bursts_among(mixed, cells, counts, change, traffic)
        if not found:
            return
        yield from found
        cells = [at for at in cells if not any(each.first_cell <= at <= each.last_cell for each in found)]


def _bursts_among(
    typical: Sequence[int], cells: Sequence[int], counts: Sequence[int], change: Change, traffic: Traffic
) -> list[Burst]:
    """Judges the spans that rise above the mean of the `typical` cells."""
    level = _mean(counts, typical)
    if change != "overwrites" and (ruin := [at for at in typical if at in traffic.ruinous and counts[at]]):
        level = min(level, _mean(counts, ruin) / 2)  # The AOF may hold nothing but the burst.
    spans = _without_repeats(
        _spans_above(level, counts, cells, traffic.longest_pause), counts, cells, traffic.loading
    )
    # Most spans are noise, which the sum of the other cells shows at little cost.
    total = sum(counts[at] for at in cells if at not in traffic.ruinous)
    return [
        burst
        for span, size in spans
        if size >= max(LEAST_EXCESS, _LEAST_RATIO * len(span) * (total - size) / len(cells))
        if (burst := _judged(span, cells, counts, change, traffic))
    ]


def _mean(values: Sequence[int], cells: Sequence[int]) -> float:
    return sum(values[at] for at in cells) / max(len(cells), 1)


def _spans_above(
    level: float, counts: Sequence[int], cells: Sequence[int], pause: int
) -> Iterator[Sequence[int]]:
    """Yields the runs of `cells` that add up to the most above the level."""
    start = 0
    while start < len(cells):
        total, best, end = 0.0, 0.0, start
        for index in range(start, len(cells)):
            if cells[index] - cells[end] > pause or (total := total + counts[cells[index]] - level) <= 0:
                break
            if total > best:
                best, end = total, index
        if best:
            yield cells[start : end + 1]
        start = end + 1


def _without_repeats(
    spans: Iterable[Sequence[int]], counts: Sequence[int], cells: Sequence[int], loading: set[int]
) -> Iterator[tuple[Sequence[int], int]]:
    """Yields spans with their counts. Many like spans are a routine job if they go on for most of the AOF.

    Otherwise they are one burst, of a job that works in batches.
    """
    left = sorted(((span, sum(counts[at] for at in span)) for span in spans), key=lambda each: -each[1])
    every = [*left]
    while left and sum(size for _, size in left) >= LEAST_EXCESS:
        span, size = left[0]
        alike = [each for each in every if _LEAST_RATIO * each[1] / len(each[0]) >= size / len(span)]
        alike = [each for each in alike if _LEAST_RATIO**2 * each[1] >= size]
        if sum(min(its, size) for _, its in alike) < _ROUTINE_RUNS * size:
            yield left.pop(0)
            continue
        first, last = min(each[0] for each, _ in alike), max(each[-1] for each, _ in alike)
        whole = [at for at in cells if first <= at <= last]
        if 2 * len({*whole} - loading) < len({*cells} - loading) and all(each in left for each in alike):
            yield whole, sum(counts[at] for at in whole)
        left = [each for each in left if not first <= each[0][0] <= last]


def _judged(
    inside: Sequence[int], cells: Sequence[int], counts: Sequence[int], change: Change, traffic: Traffic
) -> Burst | None:
    def is_mostly(kind: set[int]) -> bool:
        return 2 * len(kind.intersection(inside)) > len(inside)

    before = [at for at in cells if at < inside[0] and at not in traffic.ruinous]
    after = [at for at in cells if at > inside[-1] and at not in traffic.ruinous]
    outside = before + after
    settled = [at for at in outside if at not in traffic.loading]
    mixed = [at for at in outside if at in traffic.mixed]
    enough = max(_FEWEST_USUAL_CELLS, _LEAST_USUAL_SHARE * len(inside))
    is_ruinous = change != "overwrites" and is_mostly(traffic.ruinous)
    rate = _mean(counts, inside)
    others = _mean(traffic.written, inside) - rate
    is_amid_load = _mean(traffic.created, inside) >= _MOST * others
    # Steady traffic that follows a load or a batch must not pass for a burst that is still going on.
    is_comparable = (
        len(mixed) >= enough
        or (is_mostly(traffic.batches) and len(settled) >= enough)
        or ((is_mostly(traffic.loading) or change == "type_changes") and len(outside) >= enough)
        or (before and len(after) >= enough and (len(settled) >= enough or is_amid_load))
    )
    if not (is_comparable or is_ruinous):
        return None
    rest = [at for at in cells if not inside[0] <= at <= inside[-1]]
    models = [outside, rest, *(each for each in (settled, mixed) if len(each) >= _FEWEST_USUAL_CELLS)]
    model = max(models, key=lambda each: _mean(counts, each))
    usual = _mean(counts, model)
    # If all other traffic grows too, the server is merely busy.
    usual_others = _mean(traffic.written, model) - usual
    expected = usual * max(others / usual_others, 1) if usual_others >= 1 and not is_ruinous else usual
    # A slow rise, as of a cache that fills, is no burst.
    near = max(len(inside) // 4, _FEWEST_USUAL_CELLS)
    nearby = max(_mean(counts, before[-near:]), _mean(counts, after[:near]))
    excess = (rate - expected) * len(inside)
    if rate < _LEAST_RATIO * max(expected, nearby) or round(excess) < LEAST_EXCESS:
        return None
    return Burst(inside[0], inside[-1], excess, usual)
