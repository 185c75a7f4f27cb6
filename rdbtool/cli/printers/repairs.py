"""Prints the report of a repair."""

from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any

from rdbkit.damage.decompressed import StoredDamage
from rdbkit.errors import Finding, Refused
from rdbkit.rdb.salvage.report import Hole, Report
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import abridged, show, warn_all

_REASONS = {
    "edge": "lies beside damage",
    "nested": "belongs to a dump inside a value",
    "conflict": "has copies that differ",
    "stray": "lies in a block from elsewhere in the file",
    "torn": "is torn",
    "island": "lies between damaged places, and may belong to a dump inside a value",
    "garbled": "came out of damaged compressed data",
}


def conclude(
    lines: Iterator[str] | Sequence[str],
    warnings: Sequence[str],
    document: dict[str, Any],
    error: Finding | Refused | None,
    *,
    as_json: bool,
    is_aside: bool = False,
) -> None:
    """If `is_aside`, the lines go to stderr."""
    if not as_json:
        (warn_all if is_aside else show)(lines)
        warn_all(f"warning: {printable(warning)}" for warning in warnings)
    finish(document, error, as_json=as_json)


def report_json(value: Any) -> Any:
    """Converts a report, or any part of one."""
    if isinstance(value, tuple) or is_dataclass(value):
        fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
        return {name: report_json(each) for name, each in fields.items()}
    if isinstance(value, list):
        return [*map(report_json, value)]
    return to_text(value) if isinstance(value, bytes) else value


def keys_text(report: Report) -> str:
    expected = "" if report.expected_keys is None else f" of {report.expected_keys:,} expected"
    return (
        "keys that are too new to be read" if report.keys is None else counted(report.keys, "key") + expected
    )


def compressed_lines(damage: Sequence[StoredDamage]) -> Iterator[str]:
    yield from abridged(
        [
            f"{action}: {counted(length, 'byte')} at offset {offset} of the compressed file"
            for offset, length, action in damage
        ]
    )


def report_lines(report: Report) -> Iterator[str]:
    yield from compressed_lines(report.compressed_damage)
    yield from abridged([_hole_line(each) for each in report.damage if each.looks_like != "malformed"])
    yield from abridged(
        [
            f"{action}: {'a record' if key is None else quoted(key)} at offset {offset}: {printable(problem)}"
            for key, offset, problem, action in report.malformed
        ]
    )
    yield from abridged(
        [
            f"suspect: db {db} {quoted(key)} at offset {offset} {_REASONS[why]}"
            for db, key, offset, why in report.suspects
        ]
    )
    for db, offset, keys in report.guessed_databases:
        yield f"guess: the {counted(keys, 'key')} from offset {offset} on may not belong in database {db}"
    if report.unlocated:
        yield "unlocated: the checksum is wrong, but every record is well formed, so some key has wrong bytes"


def _hole_line(hole: Hole) -> str:
    sides = (("after", hole.key_before), ("before", hole.key_after))
    between = "".join(f", {word} {quoted(key)}" for word, key in sides if key is not None)
    return f"damage: {counted(hole.length, 'byte')} at offset {hole.offset} ({hole.looks_like}){between}"
