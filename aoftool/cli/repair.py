"""aoftool repair"""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aoftool.cli import options
from aoftool.directories import output_directory
from rdbkit.aof.locate import NoLog
from rdbkit.errors import BadArgument
from rdbkit.text import counted, printable, quoted
from rdbtool.cli import options as shared
from rdbtool.cli import repair as reports
from rdbtool.cli.output import abridged, open_outputs
from rdbtool.cli.progress import progress_bar
from rdbtool.sources import STANDARD_STREAM, refuse_non_files, source_paths
from rdbtool.units import parse_size

if TYPE_CHECKING:
    from aoftool.repair.logs import Located, Report

_SHOWN_KEYS = 20


def repair(
    log: options.LogName,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="OUT", help="A file or a directory, as LOG is.")
    ] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Change LOG, and keep what is removed beside it.")
    ] = False,
    max_loss: reports.MaxLoss = None,
    dry_run: shared.DryRun = False,
    map_commands: options.MapCommands = None,
    skip_commands: Annotated[
        list[str] | None,
        typer.Option("--keep-command", metavar="GLOB", help="These unknown names are no damage."),
    ] = None,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
) -> None:
    """Trim a torn tail, mend what seals can locate, or salvage past holes (exit 1).

    \b
    Examples:
      aoftool repair /var/lib/redis/appendonlydir -o repaired
      aoftool repair /data --in-place --max-loss 64k
    """
    from aoftool.repair.logs import Report, repaired_log
    from aoftool.repair.publish import replace_in_place, sole_writer, write_into
    from rdbkit.ranges import copy_range

    if (in_place and (output is not None or log == STANDARD_STREAM)) or not (
        in_place or dry_run or output is not None
    ):
        raise BadArgument("give either -o OUT, or --in-place on a file or a directory")
    limit, vocabulary = (
        None if max_loss is None else parse_size(max_loss),
        options.vocabulary_of(map_commands, skip_commands),
    )
    if (located := _located(log, may_be_absent=in_place)) is None:
        lines = [f"healthy: there is no log at {printable(log)} yet"] * (not quiet)
        return reports.conclude(
            lines, (), {"exists": False, **reports.report_json(Report())}, None, as_json=as_json
        )
    is_directory, kept = located.parts is not None or Path(log).is_dir(), list[Path]()
    with ExitStack() as stack:
        warnings = stack.enter_context(sole_writer(located)) if in_place else []
        if output is not None and not dry_run and is_directory:
            directory = options.directory_named(output)
            stack.enter_context(
                output_directory(
                    directory,
                    replace=force,
                    inputs=[*source_paths(log), *located.files],
                    is_data_directory=True,
                )
            )
        elif output is not None and not dry_run:
            (file,) = stack.enter_context(
                open_outputs([output], sources=[log], force=force, as_json=as_json, binary=True)
            )
        on_progress = stack.enter_context(progress_bar("Repairing", hidden=quiet))
        report = (repaired := stack.enter_context(repaired_log(located, vocabulary, on_progress))).report
        report.warnings += warnings
        document = {"exists": True, "path": output or log, "dry_run": dry_run, **reports.report_json(report)}
        if refusal := reports.beyond(limit, report.lost_bytes, log):
            reports.conclude(_lines(report), report.warnings, document, refusal, as_json=as_json)
        if dry_run:
            pass
        elif in_place:
            kept = replace_in_place(repaired)
        elif is_directory:
            inside = located.path.parent.relative_to(log) if Path(log).is_dir() else Path()
            write_into(repaired, directory / inside)
        else:
            copy_range(repaired.files[0].output, 0, repaired.files[0].output.size, file.write)
    verb = "would have" if dry_run else "has"
    lines = [*_lines(report), *(f"kept: {printable(str(path))}" for path in kept)]
    lines.append(f"{report.outcome}: {printable(output or log)} {verb} {counted(report.commands, 'command')}")
    finding = reports.finding_of(report.outcome, log, is_written=not dry_run) if limit is None else None
    is_silent = quiet and report.outcome == "healthy"
    return reports.conclude(
        [] if is_silent else lines,
        [] if is_silent else report.warnings,
        {**document, "kept_in": [*map(str, kept)]},
        finding,
        as_json=as_json,
        is_aside=quiet or output == STANDARD_STREAM,
    )


def _located(name: str, *, may_be_absent: bool) -> "Located | None":
    from aoftool.repair.logs import locate

    refuse_non_files(name)
    try:
        located = locate(name)
        if name != STANDARD_STREAM and not (located.parts and located.parts.manifest.parts):
            located.path.stat()
    except (FileNotFoundError, NoLog):
        if may_be_absent:
            return None
        raise
    return located


def _lines(report: "Report") -> Iterator[str]:
    if report.manifest_problem:
        yield f"manifest: {printable(report.manifest_problem)}; it is written anew"
    yield from (f"missing: {name}" for name in report.missing_parts)
    yield from abridged(
        [
            f"damage: {counted(length, 'byte')} at {file}:{offset} ({look})"
            for file, offset, length, look in report.damage
        ]
    )
    if report.base is not None:
        yield from (
            f"base: {line}" for line in reports.report_lines(report.base) if not line.startswith("damage")
        )
        yield f"base: {reports.keys_text(report.base)}"
    for position, db, by_keys in report.guessed_databases:
        basis = "where the same keys are" if by_keys else "though no key points to it"
        yield f"guess: the commands from {position} on are put in database {db}, {basis}"
    if keys := report.dropped_keys:
        more = f", and {len(keys) - _SHOWN_KEYS:,} more, which --json lists" * (len(keys) > _SHOWN_KEYS)
        yield f"keys in dropped commands: {', '.join(map(quoted, keys[:_SHOWN_KEYS]))}{more}"
