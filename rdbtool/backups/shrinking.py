"""Flags a backup that has lost much of its data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from rdbkit.errors import Finding
from rdbkit.text import counted
from rdbtool.common.units import size_text
from rdbtool.sources.backup_catalog import Backup

_TELLING_BYTES = 1 << 20  # Below this size, only the number of keys shows shrinkage.
_TELLING_KEYS = 100  # A shard that has lost fewer keys is not judged by itself.

Nodes: TypeAlias = Mapping[str, tuple[int, int]]  # Each node has the time and the keys of its snapshot.


class Shrunk(Finding):
    kind = "shrunk"
    hint = "The backup is kept, and nothing was pruned."
    remedy = "accept_shrink"


class ShrinkCheck(NamedTuple):
    """A backup is flagged if it, or one shard, has lost more than the share `limit` against `baseline`."""

    baseline: Backup | None
    limit: float
    nodes: Nodes

    def applied_to(self, backup: Backup, nodes: Nodes) -> Backup:
        is_shrunk = self.baseline is not None and _shrinkage(self.baseline, backup) > self.limit
        return replace(backup, shrunk=is_shrunk or self._shrunk_shard(nodes) is not None)

    def finding(self, taken: Backup, nodes: Nodes, path: str) -> Shrunk:
        assert self.baseline is not None
        baseline, share = self.baseline, _shrinkage(self.baseline, taken)
        if share <= self.limit and (cause := self._shrunk_shard(nodes)):
            return Shrunk(f"{cause} in {baseline.file}", path=path)
        if taken.keys is None or baseline.keys is None:
            change = ", against ".join(map(size_text, _sizes(taken, baseline)))
        else:
            change = f"{counted(taken.keys, 'key')} and {size_text(taken.rdb_bytes)}"
            change += f", against {baseline.keys:,} and {size_text(baseline.rdb_bytes)}"
        return Shrunk(f"the data has shrunk by {share:.0%}: {change} in {baseline.file}", path=path)

    def _shrunk_shard(self, nodes: Nodes) -> str | None:
        """Resharding empties a node too, but then the others have its keys.

        After a failover a shard has another node, so the nodes that are not in both backups count as one.
        """
        before, now = ({node: keys for node, (_, keys) in each.items()} for each in (self.nodes, nodes))
        common, lost_in_all = before.keys() & now.keys(), sum(before.values()) - sum(now.values())
        pairs = {node: (before[node], now[node]) for node in sorted(common)}
        had, has = (sum(each[node] for node in each.keys() - common) for each in (before, now))
        pairs[" and ".join(sorted(now.keys() - common)) or "a node that is gone"] = had, has
        for node, (had, has) in pairs.items() if now else ():
            if _TELLING_KEYS <= (lost := had - has) <= 2 * lost_in_all and lost > self.limit * had:
                change = f"{node} has {counted(has, 'key')}, against {had:,}"
                return f"a shard has shrunk by {lost / had:.0%}: {change}"
        return None


def _shrinkage(baseline: Backup, backup: Backup) -> float:
    """Returns the share of the keys or of the bytes that is gone, whichever is larger."""
    if baseline.keys is None or backup.keys is None:
        before, now = _sizes(baseline, backup)
        return (before - now) / max(before, 1)
    by_keys = (baseline.keys - backup.keys) / max(baseline.keys, 1)
    is_telling = baseline.rdb_bytes >= _TELLING_BYTES
    return max(by_keys, (baseline.rdb_bytes - backup.rdb_bytes) / baseline.rdb_bytes if is_telling else 0)


def _sizes(*backups: Backup) -> list[int]:
    """A set that could not be read has no plain size."""
    are_known = not any(each.shards and each.keys is None for each in backups)
    return [each.rdb_bytes if are_known else each.bytes for each in backups]
