"""Leaves out whole commands that may not be the AOF's own, and reads them again on request."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from rdbkit.aof.salvage.command_runs import UNKNOWN_DB, CommandRuns, Run
from rdbkit.aof.salvage.gaps import gaps_in, select_command
from rdbkit.aof.salvage.nested_logs import undecided_spans
from rdbkit.damage.decompressed import Check, Recovery
from rdbkit.damage.ranges import read_range

Reason: TypeAlias = Literal["island", "garbled"]


class Suspect(NamedTuple):
    run: Run
    commands: int
    reason: Reason


def leave_out_suspects(
    part: CommandRuns, recovery: Recovery, earlier_breaks: Sequence[range], *, is_in_a_value: bool
) -> list[Suspect]:
    """`earlier_breaks` are the damaged ranges of the file's snapshot."""
    # Garbled bytes can claim a length past the end, which looks like a cut.
    may_be_cut = recovery.check is not Check.BROKEN
    breaks = [
        *earlier_breaks,
        *(gap.span for gap in gaps_in(part) if not (gap.looks_like == "cut" and may_be_cut)),
    ]
    garbled = [each for span in recovery.doubted(breaks, part.source.size) for each in part.unsealed_in(span)]
    islands = undecided_spans(part, is_in_a_value=is_in_a_value) if part.unreadable_ranges else []
    suspects = []
    for run in part.leave_out([*garbled, *filter(None, islands)]):
        (scanner := part.scanner(run.span.start, run.span.stop, 0)).skip_all()
        is_garbled = any(each.start < run.span.stop and run.span.start < each.stop for each in garbled)
        if scanner.commands:
            suspects.append(Suspect(run, scanner.commands, "garbled" if is_garbled else "island"))
    return suspects


def commands_of(part: CommandRuns, suspect: Suspect) -> Iterator[bytes]:
    """Yields a SELECT and then the commands. An unknown database is taken from before the hole."""
    run = suspect.run
    known = (db for db in (run.db, run.unreadable.db_before if run.unreadable else 0) if db != UNKNOWN_DB)
    yield select_command(next(known, 0))
    for _ in (scanner := part.scanner(run.span.start, run.span.stop, 0)):
        yield read_range(part.source, scanner.start, scanner.offset)
