"""Writes the figures of a run for the textfile collector of Prometheus's node exporter."""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rdbkit.io.durable import Draft
from rdbkit.io.locks import file_lock
from rdbtool.common.units import now_ms
from rdbtool.sources.backup_catalog import Backup

_PREFIX = "rdbkit_backup_"
_SERIES = re.compile(rf'^{_PREFIX}(\w+){{name="([^"]*)"}} (\S+)$', re.MULTILINE)
_MEANINGS = {
    "success": "Whether the last run made a backup that has not shrunk.",
    "duration_seconds": "How long the last run took.",
    "last_success_timestamp_seconds": "When the newest good backup was taken.",
    "data_timestamp_seconds": "When the data in the newest good backup was saved, by its server's clock.",
    "data_age_seconds": "How old that data was at the end of the last run.",
    "keys": "Keys in the newest good backup.",
    "bytes": "Size of the newest good backup's file.",
    "shrunk": "Whether the newest backup is flagged as shrunk.",
    "files": "Backups in the directory.",
}


def write_metrics(
    path: Path, name: str, backups: Sequence[Backup], *, is_success: bool, seconds: float
) -> None:
    """The series of other sources that share the file stay as they are."""
    own = _figures(backups, is_success=is_success, seconds=seconds)
    with closing(Draft(path)) as draft, file_lock(draft.path, waits=True):
        earlier = path.read_text(errors="replace") if path.exists() else ""
        series = {
            (metric, source): value for metric, source, value in _SERIES.findall(earlier) if source != name
        }
        series |= {(metric, name): value for metric, value in own.items() if value is not None}
        for metric, meaning in _MEANINGS.items():
            lines = [f"# HELP {_PREFIX}{metric} {meaning}", f"# TYPE {_PREFIX}{metric} gauge"]
            lines += (
                f'{_PREFIX}{metric}{{name="{source}"}} {series[each, source]}'
                for each, source in sorted(series)
                if each == metric
            )
            draft.file.write("".join(f"{line}\n" for line in lines).encode())
        draft.sync()
        os.fchmod(draft.file.fileno(), 0o644)  # The exporter runs as another user.
        draft.publish(replace=True)


def _figures(backups: Sequence[Backup], *, is_success: bool, seconds: float) -> dict[str, float | None]:
    """None stands for a figure that is not known."""
    now = now_ms()
    present = [each for each in backups if not each.is_future(now)]
    good = next((each for each in reversed(present) if not each.shrunk), Backup.planned("", 0))
    saved_ms = good.created_at_ms
    return {
        "success": int(is_success),
        "duration_seconds": round(seconds, 3),
        "last_success_timestamp_seconds": good.taken_at_ms / 1000,
        "data_timestamp_seconds": None if saved_ms is None else saved_ms / 1000,
        "data_age_seconds": None if saved_ms is None else (now - saved_ms) / 1000,
        "keys": good.keys,
        "bytes": good.bytes,
        "shrunk": int(any(each.shrunk for each in present[-1:])),
        "files": len(backups),
    }
