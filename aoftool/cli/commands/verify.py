"""aoftool verify"""

from typing import Annotated

import typer

from aoftool.cli.framework import options
from aoftool.report.health import check_log
from rdbkit.aof.flaws import LogDamage
from rdbkit.errors import Finding
from rdbkit.rdb.targets import find_target
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import fail
from rdbtool.cli.framework.parsing import parse_moment
from rdbtool.cli.framework.printing import print_json, show, warn
from rdbtool.cli.framework.source_options import Given
from rdbtool.common.endpoints import Options
from rdbtool.common.units import now_ms, parse_duration_ms
from rdbtool.logs.targets import LogObstacles
from rdbtool.logs.times import time_span
from rdbtool.verify.gates import Verdict, check_age, check_target


@takes(given=options.skipping_options)
def verify(
    log: options.LogName,
    target: Annotated[
        str | None, shared.target_option("Exit 1 unless this server, such as redis-7.4, loads it.")
    ] = None,
    with_modules: shared.WithModules = None,
    max_age: Annotated[
        str | None, option("DURATION", "Exit 1 if its last recoverable moment is older, such as 1m.")
    ] = None,
    since: Annotated[
        str | None, option("TIME", "Of an archive, check only what recovers from then on.")
    ] = None,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    given: Given,
) -> None:
    """Check that a log would load, and load whole: exit 3 if not.

    \b
    Examples:
      aoftool verify /var/lib/redis
      aoftool verify appendonly.aof.gz --skip-command 'JSON.*' -q
      aoftool verify /var/backups/archive --max-age 1m --since '5m ago' -q
    """
    max_age_ms, started_ms = None if max_age is None else parse_duration_ms(max_age), now_ms()
    gates: list[Verdict] = []
    since_ms, server = parse_moment(since), None if target is None else find_target(target)
    modules = shared.modules_of(with_modules, has_target=server is not None)
    with options.opened(
        log, Options(given | {"--since": since_ms}), label="Verifying", hidden=quiet
    ) as opened:
        if since_ms is not None:
            opened = opened.window(opened.part_at(since_ms), opened.part_at(None))
        health = check_log(opened)
        if isinstance(problem := health.problem, LogDamage):
            options.advise(problem, opened)
        elif problem is not None and opened.is_loadable:
            problem.hint = f"{health.server_would} {problem.hint}"
        if problem is None and server is not None:
            gates.append(check_target(server, LogObstacles(opened)(server, modules)))
        if problem is None and max_age_ms is not None:
            span = time_span(opened)
            gates.append(Verdict("max-age", *check_age(span and span.last_ms, max_age_ms, started_ms)))
        if failures := [each.message for each in gates if not each.ok]:
            problem = Finding(f"the log is sound, but {'; '.join(failures)}", path=opened.name)
    results = {
        "commands": health.commands,
        "base_keys": health.base_keys,
        "seals": health.seals,
        "files": [printable(part.name) for part in opened.parts],
        "server_would": health.server_would,
        "sound_until": health.sound_until and opened.position(health.sound_until),
        "unknown_commands": sorted({*map(printable, health.unknown)}),
        "gates": [verdict._asdict() for verdict in gates],
        "warnings": health.notes,
    }
    if problem is not None:
        fail(problem, as_json=as_json, fields=results)
    if as_json:
        print_json({"ok": True, **results})
    elif not quiet:
        contents = [f"a snapshot of {counted(health.base_keys, 'key')}"] * bool(opened.base_facts)
        contents += [
            counted(health.commands, "command"),
            *[counted(health.seals, "seal")] * bool(health.seals),
        ]
        files = counted(len(opened.parts), "file")
        verdict = typer.style("OK", fg="green", bold=True)
        show([f"{verdict} {printable(opened.name)}: {', '.join(contents)}, in {files}"])
        show(f"   {verdict.message}" for verdict in gates)
        for note in health.notes:
            warn(f"note: {note}")
