"""Prints backups, and what retention does with them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rdbkit.io.stores import Store
from rdbkit.text import printable
from rdbtool.backups.retention import Verdict
from rdbtool.sources.backup_catalog import Backup

if TYPE_CHECKING:
    from rdbtool.backups.scrub import Scrub


def backup_json(store: Store, backup: Backup) -> dict[str, object]:
    return {
        "path": store.locate(backup.file),
        "kind": backup.kind,
        **asdict(backup),
        "present": backup.is_whole_in(store),
    }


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


def scrub_json(store: Store, found: "Scrub") -> list[dict[str, object]]:
    return [
        backup_json(store, backup)
        | {"state": state, "verified": checked, "problem": problem and str(problem)}
        for backup, state, checked, problem in found.backups
    ]


def scrub_lines(found: "Scrub", *, only_harmed: bool) -> Iterator[str]:
    for each in found.unreadable:
        yield f"DAMAGED   {printable(str(each.error))}"
    for backup, state, checked, problem in found.backups:
        if state != "sound" or problem or not only_harmed:
            remark = (
                problem.cause if problem else "" if checked == "records" else "checked by its hashes alone"
            )
            mark = state if state == "sound" else state.upper()
            yield f"{mark:9} {backup.file}{remark and ': '}{printable(remark)}"
