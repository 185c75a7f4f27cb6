"""aoftool repair"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from aoftool.cli.framework import options
from aoftool.repair.dumps import publish_dump, repaired_dump_beside
from aoftool.repair.logs import Located, RepairedLog, Report, locate, repaired_log
from aoftool.repair.publish import replace_in_place, sole_writer, write_into, write_suspects
from rdbkit.aof.locate import NoData
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.aof.writer import output_directory
from rdbkit.damage.ranges import copy_range
from rdbkit.errors import BadArgument
from rdbkit.text import counted, printable, quoted
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import require_with, takes
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.parsing import command_name
from rdbtool.cli.framework.printing import abridged
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import Given, log_options
from rdbtool.cli.printers import repairs as reports
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import STANDARD_STREAM, local_path, source_paths
from rdbtool.common.units import parse_size
from rdbtool.repair.findings import finding_of, refusal_of
from rdbtool.sources.base import LocalSource, Source
from rdbtool.sources.directories import DataDirectory
from rdbtool.sources.files import FileSource
from rdbtool.sources.identify import Purpose, identified
from rdbtool.sources.logs import LogSource, MultiPartLog

_SHOWN_KEYS = 20
_REASONS = {
    "island": "may belong to a log inside a value",
    "garbled": "came out of damaged compressed data",
}


@takes(given=log_options)
def repair(
    log: options.LogName,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="OUT", help="A file or a directory, as LOG is.")
    ] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Change LOG, and keep what is removed beside it.")
    ] = False,
    max_loss: shared.MaxLoss = None,
    suspects: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write what was left out as doubtful, as a log."),
    ] = None,
    dry_run: shared.DryRun = False,
    skip_commands: Annotated[
        list[str] | None,
        typer.Option("--keep-command", metavar="GLOB", help="These unknown names are no damage."),
    ] = None,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    given: Given,
) -> None:
    """Trim a torn tail, mend what seals can locate, or salvage past holes (exit 1).

    \b
    Examples:
      aoftool repair /var/lib/redis/appendonlydir -o repaired
      aoftool repair /data --in-place --max-loss 64k
    """
    is_usage_sound = output is None and log != STANDARD_STREAM if in_place else dry_run or output is not None
    if not is_usage_sound:
        raise BadArgument("give either -o OUT, or --in-place on a file or a directory")
    limit = None if max_loss is None else parse_size(max_loss)
    if suspects is not None and suspects in (output, STANDARD_STREAM):
        raise BadArgument("--suspects needs a file of its own")
    require_with("--force", force, "-o", output or suspects)
    kept_commands = [*map(command_name, skip_commands or ())] or None
    with ExitStack() as stack:
        on_progress = stack.enter_context(progress_bar("Repairing", hidden=quiet))
        try:
            opening = identified(
                [log], Options(given | {"--keep-command": kept_commands}), on_progress, Purpose.REPAIR
            )
            source, located = _located(*stack.enter_context(opening))
        except (FileNotFoundError, NoData):
            if not in_place:
                raise
            lines = [] if quiet else [f"healthy: there is no log or dump at {printable(log)} yet"]
            reports.conclude(
                lines, (), {"exists": False, **reports.report_json(Report())}, None, as_json=as_json
            )
            return
        if in_place and source.is_unpacked:
            raise BadArgument("a tar cannot be repaired in place", path=log, hint="Use -o.")
        warnings = stack.enter_context(sole_writer(located)) if in_place else []
        publish = stack.enter_context(
            _publisher(log, source, located, None if dry_run else output, force=force, as_json=as_json)
        )
        suspect_files, opened = stack.enter_context(ExitStack()), []
        if suspects is not None and not dry_run:
            inputs = [log, *map(str, located.files)]
            opened = suspect_files.enter_context(
                open_outputs([suspects], sources=inputs, force=force, as_json=as_json, binary=True)
            )
        vocabulary = source.vocabulary if isinstance(source, LogSource) else Vocabulary()
        repaired = stack.enter_context(repaired_log(located, vocabulary, on_progress))
        report = repaired.report
        report.warnings += warnings
        dump = None
        if isinstance(source, DataDirectory):
            dump = stack.enter_context(repaired_dump_beside(source, report, on_progress))
        document = {"exists": True, "path": output or log, "dry_run": dry_run, **reports.report_json(report)}
        if refusal := refusal_of(limit, report.lost_bytes, log):
            reports.conclude(_lines(report), report.warnings, document, refusal, as_json=as_json)
        for file in opened:
            write_suspects(repaired, file.write)
        suspect_files.close()  # They are on the disk before the log changes.
        kept = [] if dry_run else publish(repaired) or []
        if dump is not None and not dry_run:
            kept += publish_dump(dump, None if output is None else Path(output))
    verb = "would have" if dry_run else "has"
    lines = [*_lines(report), *(f"kept: {printable(str(path))}" for path in kept)]
    lines.append(f"{report.outcome}: {printable(output or log)} {verb} {counted(report.commands, 'command')}")
    if suspects is None and (report.suspects or (report.base and report.base.suspects)):
        report.warnings.append("--suspects FILE writes the suspects, to be checked with `aoftool dump`.")
    finding = finding_of(report.outcome, log, is_written=not dry_run) if limit is None else None
    is_silent = quiet and report.outcome == "healthy"
    reports.conclude(
        [] if is_silent else lines,
        [] if is_silent else report.warnings,
        {**document, "kept_in": [*map(str, kept)]},
        finding,
        as_json=as_json,
        is_aside=quiet or output == STANDARD_STREAM,
    )


@contextmanager
def _publisher(
    log: str, source: LocalSource, located: Located, output: str | None, *, force: bool, as_json: bool
) -> Iterator[Callable[[RepairedLog], list[Path] | None]]:
    """It refuses a wrong output before the work begins."""
    if output is None:
        yield replace_in_place
    elif located.parts is None and not source.path.is_dir():
        with open_outputs([output], sources=[log], force=force, as_json=as_json, binary=True) as (file,):
            yield lambda repaired: copy_range(only := repaired.files[0].output, 0, only.size, file.write)
    else:
        directory, inputs = local_path(output, "the output"), [*source_paths(log), *located.files]
        inside = located.path.parent.relative_to(source.path) if source.path.is_dir() else Path()
        with output_directory(directory, replace=force, inputs=inputs, is_data_directory=True):
            yield lambda repaired: write_into(repaired, directory / inside)


def _located(source: Source) -> tuple[LocalSource, Located]:
    if isinstance(source, DataDirectory):
        path = source.file_to_repair
    elif isinstance(source, FileSource | MultiPartLog):
        path = source.path
    else:
        hint = "An archive needs no repair after a crash; `aoftool verify` says what is left after damage."
        cause = f"this is {source.kind}, and not a server's log"
        raise BadArgument(cause, path=source.name, hint=hint if isinstance(source, LogSource) else None)
    located = locate(str(path))
    if str(path) != STANDARD_STREAM and not (located.parts and located.parts.manifest.parts):
        located.path.stat()
    return source, located


def _lines(report: Report) -> Iterator[str]:
    if report.manifest_problem:
        yield f"manifest: {printable(report.manifest_problem)}; it is written anew"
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
        more = f", and {len(keys) - _SHOWN_KEYS:,} more, which --json lists" * (len(keys) > _SHOWN_KEYS)
        yield f"keys in dropped commands: {', '.join(map(quoted, keys[:_SHOWN_KEYS]))}{more}"
