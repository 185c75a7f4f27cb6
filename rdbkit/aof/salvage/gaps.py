"""Lists what remains of one file without its gaps, and what the gaps held."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from rdbkit.aof.locate import RECORD_START
from rdbkit.aof.salvage.command_runs import CommandRuns
from rdbkit.damage.holes import Look, look_of
from rdbkit.damage.ranges import Slice, blocks, read_range
from rdbkit.errors import Error

_KEY = re.compile(rb"(?s).{0,8}?\$\d+\r\n(?i:(?!select\r))[^\r\n]+\r\n\$(\d{1,3})\r\n")
_OVERLAP_BYTES = 80
_HEAD_BYTES = 1100
_MOST_COMMANDS = 100_000


class Gap(NamedTuple):
    span: range
    looks_like: Look
    is_tail: bool  # The gap ends the file, and seems to hold no whole write.


def select_command(db: int) -> bytes:
    return b"*2\r\n$6\r\nSELECT\r\n$%d\r\n%d\r\n" % (len(str(db)), db)


def kept_slices(part: CommandRuns) -> Iterator[Slice]:
    db = 0
    for run in part.runs:
        if run.db != db:
            yield select_command(run.db)
        omitted = (
            run.omitted
            if run.omitted and run.omitted.start in run.span
            else range(run.span.stop, run.span.stop)
        )
        yield from (range(run.span.start, omitted.start), range(omitted.stop, run.span.stop))
        db = run.closing_db


def gaps_in(part: CommandRuns) -> Iterator[Gap]:
    size = part.source.size
    for before, after in pairwise([range(part.start), *(run.span for run in part.runs), range(size, size)]):
        if span := range(before.stop, after.start):
            is_tail = span.stop == size and part.tail_start <= span.start
            yield Gap(span, _look(part, span), is_tail)


def keys_in(part: CommandRuns, span: range) -> Iterator[bytes]:
    """Yields the keys that the commands in `span` write, including readable keys of broken commands."""
    passed, count = span.start, 0
    yield from _first_argument(part, span)
    for offset, block in blocks(part.source, span.start, span.stop, _OVERLAP_BYTES):
        for at in (offset + found.start() for found in RECORD_START.finditer(block)):
            if at < passed or count > _MOST_COMMANDS:
                continue
            scanner = part.scanner(at, span.stop, 0)
            with suppress(Error):
                for _ in scanner:
                    yield from scanner.written_keys()
                passed = span.stop
            passed, count = max(passed, scanner.start + 1), count + scanner.commands + 1
            yield from _first_argument(part, range(scanner.start, span.stop)) if passed < span.stop else ()


def _first_argument(part: CommandRuns, span: range) -> Iterator[bytes]:
    head = read_range(part.source, span.start, min(span.start + _HEAD_BYTES, span.stop))
    if (found := _KEY.match(head)) and head.startswith(b"\r\n", end := found.end() + int(found[1])):
        yield head[found.end() : end]


def _look(part: CommandRuns, span: range) -> Look:
    if any(each.start < span.stop and span.start < each.stop for each in part.repeats):
        return "repeat"
    if span.stop > part.end:
        return "zeros"
    if span.stop == part.end and part.is_torn:
        return "cut"
    number = bisect_left(part.unreadable_ranges, span.start, key=lambda each: each.span.start)
    is_readable = not any(each.span.start in span for each in part.unreadable_ranges[number : number + 1])
    return "malformed" if is_readable else look_of(part.source, span.start, span.stop)
