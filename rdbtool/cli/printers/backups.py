"""Prints backups, and what retention does with them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rdbkit.io.stores import Store
from rdbtool.backups.retention import Verdict
from rdbtool.sources.backup_catalog import Backup


def backup_json(store: Store, backup: Backup) -> dict[str, object]:
    return {"path": store.locate(backup.file), **asdict(backup), "present": backup.is_whole_in(store)}


def verdicts_json(store: Store, verdicts: Sequence[Verdict]) -> dict[str, object]:
    return {
        "backups": [
            {**backup_json(store, each), "reasons": reasons} for each, reasons in verdicts if reasons
        ],
        "pruned": [store.locate(each.file) for each, reasons in verdicts if not reasons],
    }


def verdict_lines(verdicts: Sequence[Verdict], *, dry_run: bool) -> Iterator[str]:
    for backup, reasons in verdicts:
        if not reasons:
            yield f"{'would prune' if dry_run else 'pruned'} {backup.file}: no rule keeps it"
        elif dry_run:
            yield f"would keep {backup.file}: {', '.join(reasons)}"
