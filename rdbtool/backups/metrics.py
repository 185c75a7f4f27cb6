"""Defines the metrics of a run of `backup`."""

from collections.abc import Sequence
from pathlib import Path

from rdbtool.common.gauges import Gauges, data_age
from rdbtool.common.units import now_ms
from rdbtool.sources.backup_catalog import Backup

_MEANINGS = {
    "success": "Whether the last run made a backup that has not shrunk.",
    "duration_seconds": "How long the last run took.",
    "last_success_timestamp_seconds": "When the newest good backup was taken.",
    "data_timestamp_seconds": "When the data in the newest good backup was saved, by its server's clock.",
    "data_age_seconds": "How old that data was at the end of the last run.",
    "keys": "Keys in the newest good backup.",
    "bytes": "Size of the newest good backup's file.",
    "shrunk": "Whether the newest backup is flagged as shrunk.",
    "files": "Backups in the store.",
}


def write_metrics(
    path: Path, name: str, backups: Sequence[Backup] | None, *, is_success: bool, seconds: float
) -> None:
    """`backups` is None if the store cannot be reached. What was last known of it then stays."""
    figures: dict[str, float | None] = {"success": int(is_success), "duration_seconds": round(seconds, 3)}
    Gauges("rdbkit_backup_", _MEANINGS).write(path, name, figures | ({} if backups is None else _of(backups)))


def _of(backups: Sequence[Backup]) -> dict[str, float | None]:
    now = now_ms()
    present = [each for each in backups if not each.is_future(now)]
    good = next((each for each in reversed(present) if not each.shrunk), Backup.planned("", 0))
    return {
        "last_success_timestamp_seconds": good.taken_at_ms / 1000,
        **data_age(good.created_at_ms, now),
        "keys": good.keys,
        "bytes": good.bytes,
        "shrunk": int(any(each.shrunk for each in present[-1:])),
        "files": len(backups),
    }
