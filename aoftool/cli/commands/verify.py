"""Defines `aoftool verify`."""

from typing import Annotated

import typer

from aoftool.cli.framework import options
from aoftool.report.verification import verify_log
from rdbkit.aof.flaws import LogDamage
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.parsing import parse_moment
from rdbtool.cli.framework.printing import show, warn_all
from rdbtool.cli.framework.source_options import Given
from rdbtool.common.endpoints import Options
from rdbtool.common.units import now_ms, parse_duration_ms
from rdbtool.verify.gates import Gates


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
    with options.opened(
        log, Options(given | {"--since": since_ms}), label="Verifying", hidden=quiet
    ) as whole:
        opened, health, verdicts, problem = verify_log(whole, gates, since_ms, started_ms)
        if isinstance(problem, LogDamage):
            options.advise(problem, opened)
    results = {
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
    finish(results, problem, as_json=as_json)
    if not (as_json or quiet):
        contents = [f"a snapshot of {counted(health.base_keys, 'key')}"] if opened.base_facts else []
        contents.append(counted(health.commands, "command"))
        if health.seals:
            contents.append(counted(health.seals, "seal"))
        files, verdict = counted(len(opened.parts), "file"), typer.style("OK", fg="green", bold=True)
        show([f"{verdict} {printable(opened.name)}: {', '.join(contents)}, in {files}"])
        show(f"   {each.message}" for each in verdicts)
        warn_all(f"note: {note}" for note in health.notes)
