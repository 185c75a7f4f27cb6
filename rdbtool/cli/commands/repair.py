"""Defines `rdbtool repair`."""

import warnings
from pathlib import Path
from typing import Annotated

from rdbkit.damage.ranges import copy_range
from rdbkit.errors import BadArgument, Mended
from rdbkit.text import printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import argument, option, takes
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import Given, Jobs, identity_option
from rdbtool.cli.printers.repairs import conclude, keys_text, report_json, report_lines
from rdbtool.common.endpoints import Options
from rdbtool.common.outputs import require_rdb_name
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import parse_size
from rdbtool.repair.dumps import repair_dump, write_suspects
from rdbtool.repair.findings import finding_of, refusal_of
from rdbtool.repair.opening import dump_of, open_damaged
from rdbtool.sources.identify import Purpose, identified


@takes(of_keys=identity_option)
def repair(
    file: Annotated[
        str,
        argument("FILE", "An RDB file, plain or compressed, or `-` for standard input."),
    ],
    output: Annotated[str, option("PATH", "Write the repaired dump here.", "--output", "-o")],
    max_loss: options.MaxLoss = None,
    suspects: Annotated[
        str | None, option("FILE", "Write the doubtful keys that were left out to FILE, as an RDB.")
    ] = None,
    jobs: Jobs = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    of_keys: Given,
) -> None:
    """Repair a damaged dump. Exit 1 if some data is lost.

    The repair is exact if a backup's parity can mend the damage, or the checksum can locate it.
    Otherwise every whole key is salvaged.
    FILE is never changed.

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
    given, is_pipe = Options(of_keys), file == STANDARD_STREAM or Path(file).is_fifo()
    identities = given.take("--identity") if is_pipe else None  # A pipe shows its kind only as it is read.
    with (
        warnings.catch_warnings(action="ignore", category=Mended),  # The report says more.
        open_outputs(names, sources=[file], force=force, as_json=as_json, binary=True) as files,
        progress_bar("Repairing", hidden=quiet) as on_progress,
        identified([file], given, on_progress, Purpose.REPAIR) as (chosen,),
        open_damaged(dump_of(chosen), on_progress, identities or ()) as (source, recovery),
    ):
        report = (repaired := repair_dump(source, recovery)).report
        document = {"path": output, **report_json(report)}
        if refusal := refusal_of(limit, report.lost_bytes, source.name):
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
