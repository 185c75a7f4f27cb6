"""One run of `diff` compares two datasets, and counts their differences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.memory._scale import Scale
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import to_text
from rdbtool.common.notices import notify
from rdbtool.diff.compare import Comparison, Difference
from rdbtool.diff.facets import Rules
from rdbtool.diff.memory import Different, common_holder
from rdbtool.report._patterns import PrefixRules
from rdbtool.report._prefixes import PrefixTree
from rdbtool.report.prefixes import patterns_of

if TYPE_CHECKING:
    from rdbtool.diff.log_divergence import LogDivergence

CHANGES = ("added", "removed", "changed")


class PrefixDifferences(TypedDict):
    pattern: str
    added: int
    removed: int
    changed: int
    delta_bytes: int  # This is the change in the memory of those keys.


class Diff:
    """The counts and the prefixes are complete once `differences` has been read to its end.

    Differences are counted by prefix only if there are `prefix_rules`.
    """

    def __init__(
        self,
        first: Reader,
        second: Reader,
        selection: KeyFilter,
        rules: Rules,
        prefix_rules: PrefixRules | None = None,
    ) -> None:
        self._readers, self._tree = (first, second), PrefixTree(prefix_rules, width=4)
        self._counts_prefixes = prefix_rules is not None
        self._comparison = Comparison(first, second, selection, rules)
        self.sources = [first.source.name, second.source.name]
        self.counts = dict.fromkeys(CHANGES, 0)

    def differences(self) -> Iterator[Difference]:
        for reader in self._readers:
            for loss in reader.facts.uncarried.losses:
                notify(f"{reader.source.name} holds more than is compared: {loss.description}.")
        holder = common_holder(*self._readers)
        scale = Scale(holder.design, holder.is_loaded)
        revisitors = [reader.key_revisitor(scale) for reader in self._readers]
        for difference in self._comparison.differences():
            self.counts[difference.change] += 1
            if difference.db is not None and self._counts_prefixes:
                weights = [int(difference.change == "added"), int(difference.change == "removed")]
                for revisit, offset in zip(revisitors, difference.offsets, strict=True):
                    if offset is not None:
                        revisit(offset, difference.db)
                    weights.append(0 if offset is None else scale.memory)
                self._tree.add(difference.name, *weights)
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

    def prefixes(self) -> list[PrefixDifferences]:
        """The prefix whose memory grew most comes first, and of equals the one with most differences."""
        ranked = sorted(
            (before - after, -keys, pattern, added, removed)
            for pattern, keys, (added, removed, before, after) in patterns_of(self._tree)
        )
        return [
            PrefixDifferences(
                pattern=to_text(pattern),
                added=added,
                removed=removed,
                changed=-keys - added - removed,
                delta_bytes=-loss,
            )
            for loss, keys, pattern, added, removed in ranked
        ]

    @property
    def first_keys(self) -> int:
        return self._comparison.first_keys

    @property
    def totals(self) -> str:
        return ", ".join(f"{count:,} {word}" for word, count in self.counts.items())

    @property
    def problem(self) -> Different | None:
        return Different(f"the datasets differ: {self.totals}") if any(self.counts.values()) else None
