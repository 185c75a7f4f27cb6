"""Lists the slices of one file of an AOF that remain when some of its commands are left out.

The slices are ranges of the file, apart from edits and the seals that had to be made anew. Nothing here
checks the old seals, so the file must have been surveyed.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from rdbkit.aof._seek import seek_annotation, seek_offset, seek_seal
from rdbkit.aof.log import LogFile
from rdbkit.aof.seals import seal
from rdbkit.damage.ranges import Slice, blocks
from rdbkit.kernels.crc64 import crc64

_START = attrgetter("start")


class _Seal(NamedTuple):
    covered: range
    line: range
    time_ms: int


def excerpt(
    part: LogFile, end: int, skipped: Sequence[range], edits: Mapping[range, bytes]
) -> Iterator[Slice]:
    """Yields the records up to `end`, with the `edits`, and without the `skipped` ranges.

    Every command keeps its database and its time: the SELECTs and annotations in a skipped range stay, and a
    seal that loses some of its bytes is replaced by one with the same time.
    """
    start, holes = part.survey.start, [hole for span in skipped for hole in _commands_in(part, span)]
    holes = sorted([*holes, *edits], key=_START)
    broken = list(_seals_over(part, [*(hole.start for hole in holes), end]))
    for each in broken:
        line = range(min(each.line.start, end), min(each.line.stop, end))
        yield from _edited(range(start, line.start), holes, edits)
        if kept := list(_edited(range(each.covered.start, line.start), holes, edits)):
            yield _sealed(part, kept, each.time_ms)
        start = line.stop
    yield from _edited(range(start, end), holes, edits)


def bare_excerpt(part: LogFile, end: int, skipped: Sequence[range]) -> Iterator[range]:
    """Like `excerpt`, but without any annotation, since Redis 6.2 refuses a file that has one."""
    holes = [hole for span in skipped for hole in _commands_in(part, span)]
    for span in _edited(range(part.survey.start, end), holes, {}):
        assert isinstance(span, range)
        scanner, start = part.scanner(span), span.start
        while seek_annotation(scanner):
            if start < scanner.start:
                yield range(start, scanner.start)
            start = scanner.offset
        if start < span.stop:
            yield range(start, span.stop)


def _commands_in(part: LogFile, span: range) -> Iterator[range]:
    """Yields the runs of commands other than SELECT."""
    scanner, run = part.scanner(span), range(span.start, span.start)
    while seek_offset(scanner, 0) is not None:
        if (signature := scanner.verb.signature) is not None and signature.name == "select":
            continue
        if run and run.stop < scanner.start:
            yield run
        run = range(run.start if run.stop == scanner.start else scanner.start, scanner.offset)
    if run:
        yield run


def _seals_over(part: LogFile, offsets: Iterable[int]) -> Iterator[_Seal]:
    """Yields each seal that covers one of the offsets, or begins there. The offsets must be in order."""
    surveyed, found, last = part.survey, None, None
    for offset in offsets:
        if found is None or found.line.start < offset:
            scanner = part.scanner(range(offset, min(surveyed.end, surveyed.totals.seal_end)))
            if (fields := seek_seal(scanner)) is None:
                return
            found = _Seal(range(fields[0], scanner.start), range(scanner.start, scanner.offset), fields[1])
        if found.covered.start <= offset and found is not last:
            yield (last := found)


def _edited(span: range, holes: Sequence[range], edits: Mapping[range, bytes]) -> Iterator[Slice]:
    start = span.start
    for index in range(max(bisect_left(holes, start, key=_START) - 1, 0), len(holes)):
        if (hole := holes[index]).start >= span.stop:
            break
        if start < hole.start:
            yield range(start, hole.start)
        if start <= hole.start and (replacement := edits.get(hole)):
            yield replacement
        start = max(start, hole.stop)
    if start < span.stop:
        yield range(start, span.stop)


def _sealed(part: LogFile, slices: Sequence[Slice], time_ms: int) -> bytes:
    crc = 0
    for each in slices:
        for _, block in (
            blocks(part.source, each.start, each.stop) if isinstance(each, range) else [(0, each)]
        ):
            crc = crc64(block, crc)
    return seal(time_ms, sum(map(len, slices)), crc)
