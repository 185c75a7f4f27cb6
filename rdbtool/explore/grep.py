"""Finds the keys that hold a pattern."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rdbkit.content._search import Matcher, Searcher
from rdbkit.content.findings import Gaps, Incomplete, Match
from rdbkit.content.patterns import Pattern
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.explore.coverage import warn_of_missing_data


@dataclass(frozen=True)
class Searched:
    """`keys` counts the keys that match. It is only a lower bound unless `is_complete`.

    The result is true if any key matches.
    """

    keys: int
    searched_keys: int
    gaps: Gaps
    matches: Sequence[Match] = ()  # Only the Python API keeps these.

    def __bool__(self) -> bool:
        return bool(self.keys)

    @property
    def is_complete(self) -> bool:
        return not self.gaps.count

    @property
    def problem(self) -> Incomplete | None:
        if self.is_complete:
            return None
        so_far = f"more than the {counted(self.keys, 'key')} found" if self.keys else "some keys"
        cause = f"{counted(self.gaps.count, 'value')} could not be searched, so {so_far} may match"
        return Incomplete(cause, self.gaps, remedy="allow_unsearched")


def grep(
    reader: Reader,
    pattern: Pattern,
    selection: KeyFilter | None = None,
    on_match: Callable[[Match], object] | None = None,
    *,
    decodes: bool = True,
    first_only: bool = False,
) -> Searched:
    """`on_match` gets each string that matches, or with `first_only` one for each key, as it is found."""
    searcher = Searcher(Matcher(pattern, decodes=decodes), on_match, first_only=first_only)
    warn_of_missing_data(reader.visit(searcher, selection))
    return Searched(searcher.keys, searcher.searched_keys, searcher.gaps)
