"""Defines `aoftool inspect`."""

from typing import Annotated

from aoftool.cli.framework import options
from aoftool.cli.printers.log_summary import log_summary_lines
from aoftool.cli.printers.revert_lines import revert_line
from aoftool.report.summary import summarise
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.source_options import Given, log_options
from rdbtool.common.endpoints import Options


@takes(given=log_options)
def inspect(
    log: options.LogName,
    top: Annotated[int, option("N", "List this many keys and prefixes.", min=0, max=10_000)] = 5,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    given: Given,
) -> None:
    """Show what an AOF holds, how far back it reaches, and the incidents that destroyed data.

    \b
    Examples:
      aoftool inspect /var/lib/redis
      aoftool inspect appendonly.aof --top 20
    """
    with options.opened(log, Options(given), label="Reading", hidden=quiet) as opened:
        summary, damaged = summarise(opened, top), opened.first_damage()
        for each in (*summary["incidents"], *summary["migrations"]):
            each["revert"] = revert_line(log, each, given)
        if damaged:
            options.advise(damaged[1], opened)
    if not (as_json or quiet):
        show(log_summary_lines(summary, top))
    finish(summary, damaged[1] if damaged else None, as_json=as_json)
