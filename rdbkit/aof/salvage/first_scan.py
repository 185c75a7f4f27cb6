"""Makes the one pass over a file's commands that every step of a repair needs, so that they can share it."""

from functools import partial
from typing import NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof.reader import Survey, cursor_at
from rdbkit.aof.salvage._command_scans import CommandChecker, Stop
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import Spliced, crc_of
from rdbkit.errors import Damaged, Unsupported


class Scan(NamedTuple):
    """Describes a pass that checked seals. It ended either with `stop`, or with `error`."""

    scanner: Scanner
    checker: CommandChecker
    stop: Stop | None
    error: Damaged | None

    def as_survey(self, start: int) -> Survey:
        """Call this only if the repair has found nothing to change."""
        return Survey(start, self.scanner.committed, self.scanner)


def scan(scanner: Scanner, *, allows_lone_exec: bool) -> Scan:
    checker = CommandChecker()
    try:
        return Scan(scanner, checker, checker.run(scanner, allows_lone_exec), None)
    except Damaged as error:
        return Scan(scanner, checker, None, error)


def first_scan(source: Spliced, start: int, vocabulary: Vocabulary) -> Scan | None:
    """Reads to the end or to the first unreadable record, and passes over any lone EXEC.

    Returns None if it stopped for another reason or left a seal unchecked, since the steps differ there.
    """
    scanner = Scanner(cursor_at(source, start), source.size, vocabulary, crc_of_range=partial(crc_of, source))
    try:
        found = scan(scanner, allows_lone_exec=True)
    except Unsupported:  # A seal may yet show that this is damage, and mend it.
        return None
    return found if found.stop in (Stop.END, None) and found.checker.omitted is None else None
