"""Defines `aoftool inspect`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, NamedTuple

from aoftool.cli.framework import options
from aoftool.cli.printers.log_summary import log_summary_lines
from aoftool.cli.printers.revert_lines import revert_line
from aoftool.report.summary import summarise
from rdbkit.aof.log import Log
from rdbkit.errors import Error, OutOfRange
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.source_options import Given, log_options
from rdbtool.common.endpoints import Options
from rdbtool.common.units import moment_text
from rdbtool.sources.base import ShardedSource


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
    with options.chosen(log, Options(given), label="Reading", hidden=quiet) as source:
        if isinstance(source, ShardedSource):
            summary, lines, problem = _of_cluster(source, top, given)
        else:
            with options.advising(source.open_log()) as opened:
                summary, lines, problem = _of_log(opened, log, top, given)
    if not (as_json or quiet):
        show(lines)
    finish(summary, problem, as_json=as_json)


class _Outcome(NamedTuple):
    summary: Mapping[str, object]
    lines: Iterable[str]
    problem: Error | None


def _of_log(opened: Log, name: str, top: int, given: Given) -> _Outcome:
    summary, damaged = summarise(opened, top), opened.first_damage()
    for each in (*summary["incidents"], *summary["migrations"]):
        each["revert"] = revert_line(name, each, given)
    if damaged:
        options.advise(damaged[1], opened)
    return _Outcome(summary, log_summary_lines(summary, top), damaged[1] if damaged else None)


def _of_cluster(source: ShardedSource, top: int, given: Given) -> _Outcome:
    from rdbtool.cluster.moments import latest_shards

    with source.open_shards() as archives:
        shards = {folder: _of_log(each, each.name, top, given) for folder, each in archives.items()}
        problem, last_ms = next((each.problem for each in shards.values() if each.problem), None), None
        with suppress(OutOfRange):
            last_ms = None if problem else latest_shards(archives, source.name)[0]
    reach = "no moment is known that all reach" if last_ms is None else f"all reach {moment_text(last_ms)}"
    lines = [f"{printable(source.name)}: {counted(len(shards), 'shard')}, and {reach}"]
    lines += (line for each in shards.values() for line in ("", *each.lines))
    summaries = {folder: each.summary for folder, each in shards.items()}
    return _Outcome({"source": source.name, "last_ms": last_ms, "shards": summaries}, lines, problem)
