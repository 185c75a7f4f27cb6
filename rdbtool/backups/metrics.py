"""A run's figures, for the textfile collector of Prometheus's node exporter."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rdbkit.durable import Draft
from rdbtool.backups.catalog import Backup


def write_metrics(
    path: Path, name: str, backups: Sequence[Backup], *, is_success: bool, seconds: float
) -> None:
    good = [each for each in backups if not each.shrunk][-1:] or [Backup(name, 0)]
    gauges = {
        "success": ("Whether the last run made a backup that has not shrunk.", int(is_success)),
        "duration_seconds": ("How long the last run took.", round(seconds, 3)),
        "last_success_timestamp_seconds": (
            "When the newest good backup was taken.",
            good[0].taken_at_ms / 1000,
        ),
        "keys": ("Keys in the newest good backup.", good[0].keys),
        "bytes": ("Size of the newest good backup's file.", good[0].bytes),
        "shrunk": (
            "Whether the newest backup is flagged as shrunk.",
            int(any(each.shrunk for each in backups[-1:])),
        ),
        "files": ("Backups in the directory.", len(backups)),
    }
    with closing(Draft(path)) as draft:
        for suffix, (meaning, value) in gauges.items():
            metric = f"rdbkit_backup_{suffix}"
            lines = f'# HELP {metric} {meaning}\n# TYPE {metric} gauge\n{metric}{{name="{name}"}} {value}\n'
            draft.file.write(lines.encode())
        draft.sync()
        os.fchmod(draft.file.fileno(), 0o644)  # the exporter runs as another user
        draft.publish(replace=True)
