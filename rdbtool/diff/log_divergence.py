"""Finds where two AOFs with a common start diverge."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from rdbkit.aof.log import Log, Place
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read._checks import Checker
from rdbkit.text import counted
from rdbtool.diff.compare import Comparison
from rdbtool.diff.facets import Rules
from rdbtool.logs.datasets import ReplayedLog


class LogDivergence(NamedTuple):
    """A position is None if that AOF has ended.

    A SELECT counts only through the database of later commands.
    """

    common_start: bool
    common_commands: int = 0
    a: str | None = None
    b: str | None = None

    def __str__(self) -> str:
        shared = counted(self.common_commands, "command")
        if not self.common_start:
            return "The AOFs have no common start."
        if self.a and self.b:
            return f"After {shared} the AOFs diverge, at {self.a} in A and {self.b} in B."
        if self.a or self.b:
            ended, longer = "BA" if self.a else "AB"
            return f"After {shared} {ended} ends, and {longer} goes on at {self.a or self.b}."
        return f"The AOFs have the same {shared}."


def find_divergence(first: ReplayedLog, second: ReplayedLog) -> LogDivergence:
    a, b = first.log, second.log
    if not _have_same_base(a, b):
        return LogDivergence(False)
    common = 0
    for ours, theirs in zip_longest(_commands(a, first.stop), _commands(b, second.stop)):
        if ours is None or theirs is None or ours[0] != theirs[0]:
            if not common and ours and theirs and not (a.base_facts and b.base_facts):
                return LogDivergence(False)
            return LogDivergence(
                True, common, ours and a.position(Place(*ours[1:])), theirs and b.position(Place(*theirs[1:]))
            )
        common += 1
    return LogDivergence(True, common)


def _have_same_base(a: Log, b: Log) -> bool:
    logs = [log for log in (a, b) if log.base_facts]
    if len(logs) == 2:
        with (
            a.parts[0].preamble().rereadable() as ours,
            b.parts[0].preamble().rereadable() as theirs,
        ):
            return next(Comparison(ours, theirs, KeyFilter(), Rules(0, False, 0)).differences(), None) is None
    bases = [log.parts[0].preamble() for log in logs]
    checker = Checker()
    return not any(base.visit(checker).libraries or checker.key_count for base in bases)


def _commands(log: Log, stop: Place) -> Iterator[tuple[tuple[int, list[bytes]], int, int]]:
    for index in range(len(log.parts)):
        scanner = log.commands(index)
        for argv in scanner:
            if (index, scanner.start) >= stop:
                return
            argv[0] = argv[0].upper()
            if argv[0] != b"SELECT":
                yield (0 if argv[0] in (b"MULTI", b"EXEC") else scanner.db, argv), index, scanner.start
