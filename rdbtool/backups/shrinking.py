"""Flags a backup that has lost much of its data."""

from dataclasses import replace
from typing import NamedTuple

from rdbkit.errors import Finding
from rdbkit.text import counted
from rdbtool.common.units import size_text
from rdbtool.sources.backup_catalog import Backup

_TELLING_BYTES = 1 << 20  # Below this size, only the number of keys shows shrinkage.


class Shrunk(Finding):
    kind = "shrunk"
    hint = "The backup is kept, and nothing was pruned."
    remedy = "accept_shrink"


class ShrinkCheck(NamedTuple):
    """A backup is flagged if it has lost more than `limit`, a share from 0 to 1, against `baseline`."""

    baseline: Backup | None
    limit: float

    def applied_to(self, backup: Backup) -> Backup:
        return replace(
            backup, shrunk=self.baseline is not None and _shrinkage(self.baseline, backup) > self.limit
        )


def shrunk_from(baseline: Backup, taken: Backup, path: str) -> Shrunk:
    if taken.keys is None or baseline.keys is None:
        change = ", against ".join(map(size_text, _sizes(taken, baseline)))
    else:
        change = f"{counted(taken.keys, 'key')} and {size_text(taken.rdb_bytes)}"
        change += f", against {baseline.keys:,} and {size_text(baseline.rdb_bytes)}"
    return Shrunk(
        f"the data has shrunk by {_shrinkage(baseline, taken):.0%}: {change} in {baseline.file}", path=path
    )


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
