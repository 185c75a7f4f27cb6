"""Prints the report of an AOF's repair."""

from collections.abc import Iterator

from aoftool.repair.logs import Report
from rdbkit.text import counted, printable, quoted
from rdbtool.cli.framework.printing import abridged
from rdbtool.cli.printers import repairs as reports

_SHOWN_KEYS = 20
_REASONS = {
    "island": "may belong to an AOF inside a value",
    "garbled": "came out of damaged compressed data",
}


def log_repair_lines(report: Report) -> Iterator[str]:
    if report.manifest_problem:
        yield f"manifest: {printable(report.manifest_problem)}; a new one is written"
    yield from (f"missing: {name}" for name in report.missing_parts)
    yield from reports.compressed_lines(report.compressed_damage)
    yield from abridged(
        [
            f"damage: {counted(length, 'byte')} at {file}:{offset} ({look})"
            for file, offset, length, look in report.damage
        ]
    )
    yield from abridged(
        [
            f"suspect: {counted(commands, 'command')} at {file}:{offset} {_REASONS[reason]}"
            for file, offset, _, commands, reason in report.suspects
        ]
    )
    for name, snapshot in (("base", report.base), ("dump", report.dump)):
        if snapshot is not None:
            lines = (line for line in reports.report_lines(snapshot) if not line.startswith("damage"))
            yield from (f"{name}: {line}" for line in (*lines, reports.keys_text(snapshot)))
    for position, db, by_keys in report.guessed_databases:
        basis = "where the same keys are" if by_keys else "though no key points to it"
        yield f"guess: the commands from {position} on are put in database {db}, {basis}"
    if keys := report.dropped_keys:
        more = f", and {len(keys) - _SHOWN_KEYS:,} more, which --json lists" if keys[_SHOWN_KEYS:] else ""
        yield f"keys in dropped commands: {', '.join(map(quoted, keys[:_SHOWN_KEYS]))}{more}"
