"""rdbtool repair"""

from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from typing import Annotated, Any

import typer

from rdbkit.damage.decompressed import StoredDamage
from rdbkit.damage.ranges import copy_range
from rdbkit.errors import BadArgument, Refused
from rdbkit.rdb.salvage.report import Hole, Report
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.cli.framework import options
from rdbtool.cli.framework.exits import Finding, fail
from rdbtool.cli.framework.output import abridged, print_json, show, warn
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.common.destinations import open_outputs, require_rdb_name
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import parse_size
from rdbtool.repair.dumps import open_damaged, repair_dump, write_suspects
from rdbtool.sources.base import Source
from rdbtool.sources.directories import DataDirectory
from rdbtool.sources.files import FileSource
from rdbtool.sources.identify import Purpose, identified

MaxLoss = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Write nothing, and exit 6, if more is lost, such as 64k.")
]

_REASONS = {
    "edge": "lies beside damage",
    "nested": "belongs to a dump inside a value",
    "conflict": "has copies that differ",
    "stray": "lies in a block from elsewhere in the file",
    "torn": "is torn",
    "island": "lies between damaged places, and may belong to a dump inside a value",
    "garbled": "came out of damaged compressed data",
}


class Lossy(Finding):
    kind = "loss"


class BeyondLimit(Refused):
    kind = "max_loss"
    hint = "Nothing was written. Look for a sound copy first; to accept the loss, leave out --max-loss."


def repair(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="An RDB, which may be compressed; `-` is stdin.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="Write the repaired dump here.")
    ],
    max_loss: MaxLoss = None,
    suspects: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write the keys that were left out as doubtful, as an RDB."),
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
) -> None:
    """Mend a damaged dump exactly, or salvage its whole keys (exit 1). FILE is not changed.

    \b
    Examples:
      rdbtool repair dump.rdb -o repaired.rdb
      rdbtool repair dump.rdb -o repaired.rdb --suspects suspects.rdb --max-loss 1mb
    """
    limit = None if max_loss is None else parse_size(max_loss)
    names = [output] if suspects is None else [output, suspects]
    if suspects is not None and (suspects == output or STANDARD_STREAM in names):
        raise BadArgument("with --suspects, the two outputs must be two files")
    for name in names:
        require_rdb_name(name)
    with (
        open_outputs(names, sources=[file], force=force, as_json=as_json, binary=True) as files,
        progress_bar("Repairing", hidden=quiet) as on_progress,
        identified([file], Options({}), on_progress, Purpose.REPAIR) as (chosen,),
        open_damaged(_dump_in(chosen), on_progress) as (source, recovery),
    ):
        report = (repaired := repair_dump(source, recovery)).report
        document = {"path": output, **report_json(report)}
        if refusal := beyond(limit, report.lost_bytes, source.name):
            conclude(report_lines(report), report.warnings, document, refusal, as_json=as_json)
        copy_range(repaired.output, 0, repaired.output.size, files[0].write)
        for each in files[1:]:
            write_suspects(repaired, each.write)
    lines = [*report_lines(report), f"{report.outcome}: {printable(output)} has {keys_text(report)}"]
    if report.suspects and suspects is None:
        report.warnings.append(
            "--suspects FILE writes the suspects, to be checked and merged with `convert`."
        )
    finding = finding_of(report.outcome, source.name) if limit is None else None
    is_silent = quiet and report.outcome == "healthy"
    conclude(
        [] if is_silent else lines,
        report.warnings,
        document,
        finding,
        as_json=as_json,
        is_aside=output == STANDARD_STREAM or quiet,
    )


def _dump_in(source: Source) -> str:
    if isinstance(source, FileSource):
        return str(source.path)
    if isinstance(source, DataDirectory) and (path := source.contents.log_or_dump) != source.contents.log:
        return str(path)
    hint = "Name a dump's own file. `aoftool repair` mends a log."
    raise BadArgument(f"this is {source.kind}, and not one dump", path=source.name, hint=hint)


def beyond(limit: int | None, lost_bytes: int | None, path: str) -> BeyondLimit | None:
    if limit is None or (lost_bytes is not None and lost_bytes <= limit):
        return None
    loss = (
        "the loss cannot be measured"
        if lost_bytes is None
        else f"{counted(lost_bytes, 'byte')} would be lost"
    )
    return BeyondLimit(f"{loss}, and the limit is {counted(limit, 'byte')}", path=path)


def finding_of(outcome: str, path: str, *, is_written: bool = True) -> Lossy | None:
    causes = {
        "salvaged": "some of what it once held is lost",
        "probable": "in a file this large, the fix could be a coincidence",
    }
    return (
        Lossy(causes[outcome] + "; the output is written" * is_written, path=path)
        if outcome in causes
        else None
    )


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
        for line in lines:
            warn(line) if is_aside else show([line])
        for warning in warnings:
            warn(f"warning: {printable(warning)}")
    if error is not None:
        fail(error, as_json=as_json, fields=document)
    if as_json:
        print_json({"ok": True, **document})


def report_json(value: Any) -> Any:
    """Of a report, or of any part of one."""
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
