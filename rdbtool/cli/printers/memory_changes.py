"""Lays out the result of `rdbtool diff --memory` for a terminal."""

from collections.abc import Iterator

from rdbkit.text import counted, printable
from rdbtool.cli.framework.tables import bar, labelled, shown_name, table
from rdbtool.common.units import change_text, moment_text, size_text
from rdbtool.diff.memory import MemoryDiff, Side
from rdbtool.report.prefixes import largest_changes

_NAME_WIDTH = 26


def memory_lines(found: MemoryDiff, top: int) -> Iterator[str]:
    yield from labelled("Before", _side(found["before"]))
    yield from labelled("After", _side(found["after"]))
    change = f"{change_text(found['delta_bytes'])} and {found['delta_keys']:+,} keys"
    if found["delta_overhead_bytes"]:
        change += f", with {change_text(found['delta_overhead_bytes'])} for the hash tables"
    yield from labelled("Change", f"{change}, as estimated for {found['memory_target']}", colour="yellow")
    yield from _prefixes(found, top)
    rows = [
        (
            shown_name(key["key"]),
            key["type"],
            str(key["db"]),
            change_text(key["delta_bytes"]),
            "new" if key["bytes_before"] is None else size_text(key["bytes_before"]),
            size_text(key["bytes_after"]),
        )
        for key in found["grown"]
    ]
    if rows:
        yield ""
        header = ("KEY THAT GREW", "TYPE", "DB", "CHANGE", "BEFORE", "AFTER")
        yield from table(header, rows, name_width=_NAME_WIDTH, text_columns=2)


def _side(side: Side) -> str:
    made = "" if side["created_at_ms"] is None else f" on {moment_text(side['created_at_ms'])}"
    held = f"{size_text(side['memory_bytes'])} in {counted(side['keys'], 'key')}"
    return f"{held}{made}: {printable(side['source'])}"


def _prefixes(found: MemoryDiff, top: int) -> Iterator[str]:
    listed = largest_changes(found["prefixes"], top, lambda each: each["delta_bytes"])
    rows = [
        (
            shown_name(each["prefix"]),
            change_text(each["delta_bytes"]),
            size_text(each["bytes_after"]),
            f"{each['delta_keys']:+,}" if each["delta_keys"] else "0",
            bar(max(each["delta_bytes"], 0), listed[0]["delta_bytes"]),
        )
        for each in listed
    ]
    if rows:
        yield ""
        yield from table(("PREFIX", "CHANGE", "AFTER", "KEYS", ""), rows, name_width=_NAME_WIDTH)
    if more := len(found["prefixes"]) - len(rows):
        yield f"and {counted(more, 'smaller change')}, which --json lists"
