"""Defines `aoftool verify`."""

from collections.abc import Collection
from typing import Annotated, NamedTuple

from aoftool.cli.framework import options
from aoftool.report.verification import LogVerification, verify_cluster, verify_log
from rdbkit.aof.flaws import LogDamage
from rdbkit.aof.log import Log
from rdbkit.errors import Damaged, Error
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.parsing import parse_moment
from rdbtool.cli.framework.printing import show, styled, warn_all
from rdbtool.cli.framework.source_options import Given
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import shown_name
from rdbtool.common.units import moment_text, now_ms, parse_duration_ms
from rdbtool.logs.times import time_span
from rdbtool.sources.base import ShardedSource, Source
from rdbtool.verify.gates import Gates
from rdbtool.verify.metrics import Figures, measured


@takes(modules=shared.target_modules, given=options.skipping_options)
def verify(
    log: options.LogName,
    target: Annotated[
        str | None, shared.target_option("Exit 1 unless this server, such as redis-7.4, loads the AOF.")
    ] = None,
    max_age: Annotated[
        str | None,
        option("DURATION", "Exit 1 if the latest time that can be recovered is older than this, such as 1m."),
    ] = None,
    since: Annotated[
        str | None, option("TIME", "In an archive, check only the files that are needed from this time on.")
    ] = None,
    metrics: shared.Metrics = None,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    modules: list[str],
    given: Given,
) -> None:
    """Check that a server would load all of an AOF. Exit 3 if not.

    \b
    Examples:
      aoftool verify /var/lib/redis
      aoftool verify appendonly.aof.gz --skip-command 'JSON.*' -q
      aoftool verify /var/backups/archive --max-age 1m --since '5m ago' -q
    """
    started_ms, since_ms = now_ms(), parse_moment(since)
    gates = Gates(
        target=shared.target_of(target),
        modules=shared.modules_of(modules, has_target=target is not None),
        max_age_ms=None if max_age is None else parse_duration_ms(max_age),
    )
    with measured(shared.metrics_path(metrics, log), shown_name(log)) as figures:
        with options.chosen(
            log, Options(given | {"--since": since_ms}), label="Verifying", hidden=quiet
        ) as source:
            if isinstance(source, ShardedSource):
                results, problem, lines, notes = _of_cluster(source, gates, since_ms, started_ms, figures)
            else:
                results, problem, lines, notes = _of_log(source, gates, since_ms, started_ms, figures)
        finish(results, problem, as_json=as_json)
        figures.is_success = True
    if not (as_json or quiet):
        show(lines)
        warn_all(f"note: {note}" for note in notes)


class _Outcome(NamedTuple):
    results: dict[str, object]
    problem: Error | None
    lines: list[str]
    notes: list[str]


def _of_log(
    source: Source, gates: Gates, since_ms: int | None, started_ms: int, figures: Figures
) -> _Outcome:
    with options.advising(source.open_log()) as whole:
        done = verify_log(whole, gates, since_ms, started_ms)
        if isinstance(done.problem, LogDamage):
            options.advise(done.problem, done.log)
        if not isinstance(done.problem, Damaged):
            span = time_span(done.log)
            _note(figures, [whole], span and span.last_ms)
        lines = [_line(done), *(f"   {each.message}" for each in done.verdicts)] if not done.problem else []
        return _Outcome(_results(done), done.problem, lines, done.health.notes)


def _of_cluster(
    source: ShardedSource, gates: Gates, since_ms: int | None, started_ms: int, figures: Figures
) -> _Outcome:
    with source.open_shards() as archives:
        shards, last_ms, verdicts, problem = verify_cluster(
            archives, source.name, gates, since_ms, started_ms
        )
        notes, lines = [note for each in shards.values() for note in each.health.notes], []
        if last_ms is not None:
            _note(figures, archives.values(), last_ms)
            lines = [*map(_line, shards.values()), f"   all shards reach {moment_text(last_ms)}"]
        results: dict[str, object] = {
            "commands": sum(each.health.commands for each in shards.values()),
            "last_ms": last_ms,
            "shards": {folder: _results(each) for folder, each in shards.items()},
            "gates": [verdict._asdict() for verdict in verdicts],
            "warnings": notes,
        }
    return _Outcome(results, problem, [*lines, *(f"   {each.message}" for each in verdicts)], notes)


def _note(figures: Figures, logs: Collection[Log], last_ms: int | None) -> None:
    figures.note_time(last_ms)
    if not any(each.is_loadable for each in logs):
        gaps, lags = [gap for each in logs for gap in each.gaps], [each.lag_ms for each in logs]
        figures.known |= {
            "gaps": len(gaps),
            "lost_gaps": sum(each.kind == "lost" for each in gaps),
            "lag_seconds": None if None in lags else max(filter(None, lags), default=0) / 1000,
        }


def _results(done: LogVerification) -> dict[str, object]:
    opened, health, verdicts, _ = done
    return {
        "commands": health.commands,
        "base_keys": health.base_keys,
        "seals": health.seals,
        "files": [printable(part.name) for part in opened.parts],
        "server_would": health.server_would,
        "sound_until": health.sound_until and opened.position(health.sound_until),
        "unknown_commands": sorted({*map(printable, health.unknown)}),
        "gates": [verdict._asdict() for verdict in verdicts],
        "warnings": health.notes,
    }


def _line(done: LogVerification) -> str:
    opened, health = done.log, done.health
    contents = [f"a snapshot of {counted(health.base_keys, 'key')}"] if opened.base_facts else []
    contents.append(counted(health.commands, "command"))
    if health.seals:
        contents.append(counted(health.seals, "seal"))
    files, verdict = counted(len(opened.parts), "file"), styled("OK", fg="green", bold=True)
    return f"{verdict} {printable(opened.name)}: {', '.join(contents)}, in {files}"
