"""Defines `aoftool repair`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from aoftool.cli.framework import options
from aoftool.cli.printers.log_repairs import log_repair_lines
from aoftool.repair.logs import Located, RepairedLog, Report
from aoftool.repair.publish import write_into
from aoftool.repair.run import Outputs, TooLossy, locate_source, run_repair
from rdbkit.aof.locate import NoData
from rdbkit.aof.writer import output_directory
from rdbkit.damage.ranges import copy_range
from rdbkit.errors import BadArgument
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, require_with, switch, takes
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.parsing import command_name
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import Given, log_options
from rdbtool.cli.printers import repairs as reports
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import STANDARD_STREAM, local_path, source_paths
from rdbtool.common.units import parse_size
from rdbtool.repair.findings import finding_of
from rdbtool.sources.base import LocalSource
from rdbtool.sources.identify import Purpose, identified


@takes(given=log_options)
def repair(
    log: options.ServerLogName,
    output: Annotated[
        str | None,
        option("OUT", "Write the result here: a file if LOG is one, or else a directory.", "--output", "-o"),
    ] = None,
    in_place: Annotated[
        bool, switch("--in-place", "Change LOG itself, and keep whatever is removed in a file beside it.")
    ] = False,
    max_loss: shared.MaxLoss = None,
    suspects: Annotated[
        str | None, option("FILE", "Write the doubtful commands that were left out to FILE, as an AOF.")
    ] = None,
    dry_run: shared.DryRun = False,
    skip_commands: Annotated[
        list[str] | None,
        option("GLOB", "Keep unknown commands with such names; they are not damage.", "--keep-command"),
    ] = None,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    given: Given,
) -> None:
    """Repair a damaged AOF. Exit 1 if some data is lost.

    It removes an incomplete last command, corrects bytes that seals can locate, and salvages the commands
    after a damaged range.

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
            source, located = locate_source(*stack.enter_context(opening))
        except (FileNotFoundError, NoData):
            if not in_place:
                raise
            lines = [] if quiet else [f"healthy: there is no AOF or dump at {printable(log)} yet"]
            reports.conclude(
                lines, (), {"exists": False, **reports.report_json(Report())}, None, as_json=as_json
            )
            return
        if in_place and source.is_unpacked:
            raise BadArgument("a tar cannot be repaired in place", path=log, hint="Use -o.")
        publish = stack.enter_context(
            _publisher(log, source, located, None if dry_run else output, force=force, as_json=as_json)
        )
        names, inputs = [] if suspects is None else [suspects], [log, *map(str, located.files)]
        opening_suspects = partial(
            open_outputs, names, sources=inputs, force=force and bool(names), as_json=as_json, binary=True
        )
        outputs = Outputs(publish, None if output is None else Path(output), opening_suspects, dry_run)
        heading = {"exists": True, "path": output or log, "dry_run": dry_run}
        try:
            report, kept = run_repair(
                source, located, outputs, in_place=in_place, max_loss=limit, on_progress=on_progress
            )
        except TooLossy as lossy:
            report = lossy.report
            document = {**heading, **reports.report_json(report)}
            reports.conclude(
                log_repair_lines(report), report.warnings, document, lossy.refusal, as_json=as_json
            )
    document = {**heading, **reports.report_json(report)}
    verb = "would have" if dry_run else "has"
    lines = [*log_repair_lines(report), *(f"kept: {printable(str(path))}" for path in kept)]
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
) -> Iterator[Callable[[RepairedLog], object] | None]:
    """Refuses a wrong output before the work begins."""
    if output is None:
        yield None
    elif located.parts is None and not source.path.is_dir():
        with open_outputs([output], sources=[log], force=force, as_json=as_json, binary=True) as (file,):
            yield lambda repaired: copy_range(only := repaired.files[0].output, 0, only.size, file.write)
    else:
        directory, inputs = local_path(output, "the output"), [*source_paths(log), *located.files]
        inside = located.path.parent.relative_to(source.path) if source.path.is_dir() else Path()
        with output_directory(directory, replace=force, inputs=inputs, is_data_directory=True):
            yield lambda repaired: write_into(repaired, directory / inside)
