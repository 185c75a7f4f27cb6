"""Divides one file of an AOF into runs of whole commands and transactions, with gaps between them."""

import re
from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof.reader import cursor_at, swallowed_seal
from rdbkit.aof.salvage._command_scans import Stop, meets_exec_first
from rdbkit.aof.salvage.command_names import is_misspelt
from rdbkit.aof.salvage.first_scan import Scan, scan
from rdbkit.aof.salvage.resync import Resync
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.holes import LONGEST_COPY, CopyFinder
from rdbkit.damage.ranges import Spliced, crc_of, read_range, start_of_zeros
from rdbkit.errors import BadChecksum, Damaged, Truncated

UNKNOWN_DB = 1 << 40

_SPARE_ARGUMENT = re.compile(rb"\$\d+\r\n")
# This shows that a length was too high and swallowed the next record.
_RUN_ON = re.compile(rb"\r\n(\*\d|#TS:)")
_BLOCK_BYTES = 4096
_LONGEST_OLD_TRANSACTION = 10_000


class UnreadableRange(NamedTuple):
    """Holds a range that cannot be read, and the database before it, which may be UNKNOWN_DB."""

    span: range
    db_before: int


@dataclass
class Run:
    """`db` and `closing_db` are UNKNOWN_DB if the latest unreadable range may hide their SELECT."""

    span: range
    db: int
    closing_db: int
    unreadable: UnreadableRange | None
    omitted: range | None


@dataclass
class CommandRuns:
    """Divides `source` into runs, from `start` on. Redis 6.2 needs `allows_lone_exec`.

    That function searches the whole file, so it is called only if there is damage or a lone EXEC.
    """

    source: Spliced
    start: int
    vocabulary: Vocabulary
    allows_lone_exec: Callable[[], bool]
    follows_hole: bool = False
    holes: Sequence[range] = ()  # These holes are known in advance.
    first: Scan | None = None  # This pass has been made over the same bytes already.
    runs: list[Run] = field(default_factory=list)
    unreadable_ranges: list[UnreadableRange] = field(default_factory=list)
    repeats: list[range] = field(default_factory=list)
    databases: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.end = start_of_zeros(self.source, self.start, self.source.size)
        self.resync = Resync(self.source, self.end, self.vocabulary)
        self._barred = list(self.holes)  # These ranges are damaged even if they parse.
        self._find_runs()
        finder = CopyFinder(self.source, self.end)
        self.repeats = list(
            dict.fromkeys(filter(None, (finder.beside(each.span) for each in self.unreadable_ranges)))
        )
        self.repeats += _misplaced_blocks([each.span for each in self.unreadable_ranges])
        misspelt = (at for name, at in self._first_uses.items() if is_misspelt(name, self._uses[name]))
        if barred := [*self.repeats, *(range(at, at + 1) for at in misspelt if not self._is_sealed(at))]:
            # The damage in a range that failed its seal may now be located more exactly.
            self._barred = list(self.holes)
            for each in barred:
                self._bar(each)
            self._find_runs()

    def leave_out(self, spans: Sequence[range]) -> list[Run]:
        """Drops the commands and transactions that touch `spans`, and returns the dropped runs."""
        if not spans:
            return []
        earlier = self.runs
        for each in spans:
            self._barred = [
                bar for bar in self._barred if not each.start <= bar.start <= bar.stop <= each.stop
            ]
            self._bar(each)
        self._find_runs()
        return [part for run in earlier for part in self._dropped_of(run)]

    def unsealed_in(self, span: range) -> list[range]:
        """Returns the parts of `span` that no seal covers, including the gaps."""
        gaps = pairwise([range(self.start), *(run.span for run in self.runs), range(self.end, self.end)])
        unsealed = [*self._unsealed, *(range(before.stop, after.start) for before, after in gaps)]
        parts: list[range] = []
        for each in sorted(unsealed, key=lambda each: each.start):
            if part := range(max(span.start, each.start), min(span.stop, each.stop)):
                last = parts.pop() if parts and parts[-1].stop >= part.start else part
                parts.append(range(last.start, max(last.stop, part.stop)))
        return parts

    def _dropped_of(self, run: Run) -> Iterator[Run]:
        first = bisect_right(self.runs, run.span.start, key=lambda each: each.span.stop)
        stop = bisect_right(self.runs, run.span.stop - 1, key=lambda each: each.span.start)
        start, db = run.span.start, run.db
        for kept in self.runs[first:stop]:
            if start < kept.span.start:
                yield replace(run, span=range(start, kept.span.start), db=db)
            start, db = kept.span.stop, kept.closing_db
        if start < run.span.stop:
            yield replace(run, span=range(start, run.span.stop), db=db)

    def scanner(self, start: int, end: int, db: int, *, checks_seals: bool = False) -> Scanner:
        crc_of_range = partial(crc_of, self.source) if checks_seals else None
        return Scanner(
            cursor_at(self.source, start, is_brief=True),
            end,
            self.vocabulary,
            crc_of_range=crc_of_range,
            db=db,
        )

    def _find_runs(self) -> None:
        self.runs, self.unreadable_ranges, self._uses, self._first_uses = (
            [],
            [],
            Counter[bytes](),
            dict[bytes, int](),
        )
        self._unsealed: list[range] = []
        self.tail_start, self.is_torn = self.end, False
        self._open_since: int | None = None  # The runs from this index on may lie inside a transaction.
        offset: int | None = self.start
        db, is_resumed = 0, self.follows_hole
        if is_resumed:
            self.unreadable_ranges.append(UnreadableRange(range(self.start, self.start), db))
            db = UNKNOWN_DB
        while offset is not None and offset < self.end:
            if is_resumed:
                offset, db = self._past_transaction(offset, db)
            offset, db, is_resumed = self._run_from(offset, db)

    def _bar(self, span: range) -> None:
        insort(self._barred, span, key=lambda each: each.stop)

    def _next_bar(self, offset: int) -> range:
        later = self._barred[bisect_right(self._barred, offset, key=lambda each: each.stop) :][:4]
        return min(later, key=lambda each: each.start, default=range(self.end, self.end))

    def _run_from(self, offset: int, db: int) -> tuple[int | None, int, bool]:
        """Reads one run. Returns the next offset, its database, and whether it may be in a transaction."""
        bar = self._next_bar(offset)
        scanner, checker, stop, error = self._scan(offset, max(bar.start, offset), db)
        if (unsound := self._unsound_in(scanner, checker.last_record, error)) and unsound not in self._barred:
            self._bar(unsound)
            return offset, db, False
        self._keep(
            Run(
                range(offset, checker.whole),
                db,
                checker.db,
                self.unreadable_ranges[-1] if self.unreadable_ranges else None,
                checker.omitted,
            ),
            scanner,
        )
        self.databases |= checker.databases - {UNKNOWN_DB}
        if stop is Stop.NESTED_MULTI:
            return scanner.start, scanner.db, False
        if scanner.in_transaction and self._open_since is None:
            self._open_since = len(self.runs)
        if stop is Stop.UNFIT:
            return scanner.offset, scanner.db, scanner.in_transaction
        damaged = scanner.offset if error is None else scanner.start
        if damaged == self.end:
            self.tail_start, self.is_torn = checker.whole, True
            return None, db, False
        is_barred = bool(bar) and (error is None or isinstance(error, Truncated))
        is_open = isinstance(error, Truncated) and not is_barred
        if is_barred and error is not None and bar.start - damaged > len(bar) + (1 << 20):
            # The command has a wrong length of its own, and does not really reach the barred range.
            is_barred = False
        resumed = self.resync.next_command(damaged, bar.stop if is_barred else damaged + 1, is_open=is_open)
        self.unreadable_ranges.append(
            UnreadableRange(range(damaged, self.end if resumed is None else resumed), scanner.db)
        )
        if resumed is None and not is_barred and (is_open or not self.resync.has_commands(damaged + 1)):
            self.tail_start, self.is_torn = checker.whole, is_open
        return resumed, UNKNOWN_DB, True

    def _scan(self, start: int, end: int, db: int) -> Scan:
        first, is_all = self.first, (start, end, db) == (self.start, self.source.size, 0)
        if first is not None and is_all and (first.scanner.lone_exec is None or self.allows_lone_exec()):
            return first
        return scan(self.scanner(start, end, db, checks_seals=True), allows_lone_exec=self.allows_lone_exec())

    def _unsound_in(self, scanner: Scanner, previous: int, error: Damaged | None) -> range | None:
        """Returns a range that the scanner accepted although it is damaged."""
        if swallowed := swallowed_seal(self.source, scanner):
            return swallowed
        if isinstance(error, BadChecksum) and error.offset is not None:
            return range(max(error.offset, scanner.seal_end), scanner.start + 1)
        if error is None or previous == scanner.start:
            return None
        following = read_range(self.source, scanner.start, scanner.start + 16)
        is_cut_short = _SPARE_ARGUMENT.match(following)
        has_run_on = following[:1] not in b"*#\0" and _RUN_ON.search(
            read_range(self.source, previous, scanner.start)
        )
        return range(previous, previous + 1) if is_cut_short or has_run_on else None

    def _keep(self, run: Run, scanner: Scanner) -> None:
        if run.span:
            self.runs.append(run)
        self._unsealed += [range(run.span.start, run.omitted.start)] if run.omitted else []
        self._unsealed += (*scanner.unsealed, range(scanner.seal_end, scanner.offset))
        for name, verb in scanner.verbs.items():
            if verb.count and verb.signature is None and not verb.is_skipped:
                self._uses[name] += verb.count
                self._first_uses.setdefault(name, verb.first_at)

    def _is_sealed(self, offset: int) -> bool:
        return not any(offset in each for each in self._unsealed)

    def _past_transaction(self, offset: int, db: int) -> tuple[int, int]:
        """Skips the rest of a transaction, if the commands from `offset` end in an EXEC with no MULTI."""
        scanner = self.scanner(offset, max(self._next_bar(offset).start, offset), db)
        is_doubtful = self.allows_lone_exec() and self._open_since is None
        verdict = None
        with suppress(Damaged):
            verdict = meets_exec_first(scanner, _LONGEST_OLD_TRANSACTION if is_doubtful else self.end)
        if verdict and self._open_since is not None:
            del self.runs[self._open_since :]
        self._open_since = self._open_since if verdict is None else None
        return (scanner.offset, scanner.db) if verdict else (offset, db)


def _misplaced_blocks(seams: list[range]) -> Iterator[range]:
    """Yields each range between two small breaks that both lie on a boundary of disk blocks."""
    edges = [(seam.stop // _BLOCK_BYTES * _BLOCK_BYTES, seam) for seam in seams]
    for (start, first), (end, second) in pairwise(edges):
        is_aligned = first.start <= start < end and second.start <= end
        if is_aligned and max(len(first), len(second)) < _BLOCK_BYTES // 8 and end - start <= LONGEST_COPY:
            yield range(start, end)
