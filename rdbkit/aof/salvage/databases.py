"""Works out the database of the commands after a hole, which may have swallowed a SELECT."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rdbkit.aof.salvage._command_scans import note_databases, seek_select
from rdbkit.aof.salvage.command_runs import UNKNOWN_DB, CommandRuns, Run, UnreadableRange
from rdbkit.damage.ranges import read_range
from rdbkit.io.inputs import Input
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol.reach import FLUSHES, REACHES
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader

_SAMPLED_COMMANDS = 500
_LONGEST_LEGIBLE = 256


class Guess(NamedTuple):
    """Even a guess by keys is no proof, since another database can have the same key names."""

    part: int
    offset: int
    db: int
    is_by_keys: bool
    flushes: bool  # A FLUSHDB depends on the guess.


class _Doubt(NamedTuple):
    offset: int
    keys: set[bytes]
    next_db: int | None
    flushes: bool


def place_runs(parts: Sequence[CommandRuns], base: Input | None) -> list[Guess]:
    """Gives every run a database, judging by where its keys occur elsewhere in the AOF."""
    doubts = [_doubts_in(part) for part in parts]
    homes: dict[bytes, set[int]] = {
        key: set() for each in doubts for doubt in each.values() for key in doubt.keys
    }
    if homes:
        _find_homes(homes, parts, base)
    guesses = []
    for number, part in enumerate(parts):
        chosen, db = dict[UnreadableRange | None, int](), 0
        for unreadable in part.unreadable_ranges:
            db = db if unreadable.db_before == UNKNOWN_DB else unreadable.db_before
            if doubt := doubts[number].get(unreadable):
                db, is_by_keys = _choose(doubt, db, homes, part.databases)
                guesses.append(Guess(number, doubt.offset, db, is_by_keys, doubt.flushes))
            chosen[unreadable] = db
        for run in part.runs:
            run.db, run.closing_db = (
                chosen[run.unreadable] if each == UNKNOWN_DB else each for each in (run.db, run.closing_db)
            )
    return guesses


def _doubts_in(part: CommandRuns) -> dict[UnreadableRange | None, _Doubt]:
    found: dict[UnreadableRange | None, _Doubt] = {}
    for run in part.runs:
        if run.db != UNKNOWN_DB or run.unreadable is None or not _could_hide_select(part, run.unreadable):
            continue
        if doubt := _doubt_about(run, part):
            first = found.setdefault(run.unreadable, doubt)
            found[run.unreadable] = first._replace(flushes=first.flushes or doubt.flushes)
    return found


def _could_hide_select(part: CommandRuns, unreadable: UnreadableRange) -> bool:
    """Returns False if the range is the text of one other command, with a byte or two changed."""
    if not 0 < len(unreadable.span) <= _LONGEST_LEGIBLE:
        return True
    text = read_range(part.source, unreadable.span.start, unreadable.span.stop)
    return len(re.findall(rb"[^ -~\r\n]", text)) > 2 or bool(re.search(rb"(?i)SE?L|E?CT\r|LEC", text))


def _doubt_about(run: Run, part: CommandRuns) -> _Doubt | None:
    """Returns None if a SELECT comes before any write."""
    scanner, keys, has_writes = part.scanner(run.span.start, run.span.stop, UNKNOWN_DB), set[bytes](), False
    for _ in islice(scanner, _SAMPLED_COMMANDS):
        if scanner.db != UNKNOWN_DB:
            break
        keys.update(scanner.written_keys())
        has_writes |= scanner.verb.writes
    next_db = scanner.db if scanner.db != UNKNOWN_DB or seek_select(scanner) else None
    names = {verb.signature.name for verb in scanner.verbs.values() if verb.signature}
    flushes = any(not REACHES[name].in_every_database for name in names & FLUSHES)
    return _Doubt(run.span.start, keys, next_db, flushes) if has_writes else None


def _find_homes(homes: dict[bytes, set[int]], parts: Sequence[CommandRuns], base: Input | None) -> None:
    for part in parts:
        for run in part.runs:
            note_databases(part.scanner(run.span.start, run.span.stop, run.db), homes)
    for batch in Reader(base.reopened()).batches(KeyFilter(keys=homes)) if base else ():
        for record in batch:
            if isinstance(record, Record):
                homes[record.key].add(record.db)
    for each in homes.values():
        each.discard(UNKNOWN_DB)


def _choose(doubt: _Doubt, earlier: int, homes: dict[bytes, set[int]], known: set[int]) -> tuple[int, bool]:
    """Picks the likeliest database. A server writes SELECT only on a change, or after a restart."""
    votes = Counter(db for key in doubt.keys if len(homes[key]) == 1 for db in homes[key])
    shared = sum(len(homes[key]) > 1 for key in doubt.keys)
    del votes[doubt.next_db if len(votes) > 1 and doubt.next_db is not None else UNKNOWN_DB]
    if votes and votes.total() > shared:
        return votes.most_common(1)[0][0], True
    others = known - {earlier}
    return others.pop() if doubt.next_db == earlier and len(others) == 1 else earlier, False
