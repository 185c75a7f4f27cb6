"""One run of `diff` compares two datasets, and counts their differences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rdbkit.errors import Finding
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.reader import Reader
from rdbtool.common.notices import notify
from rdbtool.diff.compare import Comparison, Difference
from rdbtool.diff.facets import Rules
from rdbtool.report._prefixes import PrefixTree
from rdbtool.report.prefixes import Prefix, patterns_of

if TYPE_CHECKING:
    from rdbtool.diff.log_divergence import LogDivergence

CHANGES = ("added", "removed", "changed")


class Different(Finding):
    kind = "different"


class Diff:
    """The counts and the prefixes are complete once `differences` has been read to its end."""

    def __init__(self, first: Reader, second: Reader, selection: KeyFilter, rules: Rules) -> None:
        self._readers, self._tree = (first, second), PrefixTree()
        self._comparison = Comparison(first, second, selection, rules)
        self.sources = [first.source.name, second.source.name]
        self.counts = dict.fromkeys(CHANGES, 0)

    def differences(self) -> Iterator[Difference]:
        for reader in self._readers:
            for loss in reader.facts.uncarried.losses:
                notify(f"{reader.source.name} holds more than is compared: {loss.description}.")
        for difference in self._comparison.differences():
            self.counts[difference.change] += 1
            if difference.db is not None:
                self._tree.add(difference.name, *(difference.change == word for word in CHANGES))
            yield difference

    def log_divergence(self) -> "LogDivergence | None":
        """If both sides are AOFs, finds the first command in which they differ."""
        first, second = self._readers
        if first.facts.rendering is None or second.facts.rendering is None:
            return None
        from rdbtool.diff.log_divergence import find_divergence
        from rdbtool.logs.datasets import ReplayedLog

        if isinstance(first, ReplayedLog) and isinstance(second, ReplayedLog):
            return find_divergence(first, second)
        return None

    def prefixes(self) -> list[Prefix]:
        return sorted(patterns_of(self._tree), key=lambda prefix: (-prefix.keys, prefix.pattern))

    @property
    def first_keys(self) -> int:
        return self._comparison.first_keys

    @property
    def totals(self) -> str:
        return ", ".join(f"{count:,} {word}" for word, count in self.counts.items())

    @property
    def problem(self) -> Different | None:
        return Different(f"the datasets differ: {self.totals}") if any(self.counts.values()) else None
