"""aoftool verify"""

import typer

from aoftool.cli import options
from aoftool.health import check_log
from rdbkit.aof.flaws import LogDamage
from rdbkit.text import counted, printable
from rdbtool.cli import options as shared
from rdbtool.cli.exits import fail
from rdbtool.cli.output import print_json, show, warn


def verify(
    log: options.LogName,
    map_commands: options.MapCommands = None,
    skip_commands: options.SkipCommands = None,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
) -> None:
    """Check that a log would load, and load whole: exit 3 if not.

    \b
    Examples:
      aoftool verify /var/lib/redis
      aoftool verify appendonly.aof.gz --skip-command 'JSON.*' -q
    """
    with options.opened(log, map_commands, skip_commands, label="Verifying", hidden=quiet) as opened:
        health = check_log(opened)
        if isinstance(problem := health.problem, LogDamage):
            options.advise(problem, opened)
        elif problem is not None:
            problem.hint = f"{health.server_would} {problem.hint}"
    results = {
        "commands": health.commands,
        "base_keys": health.base_keys,
        "seals": health.seals,
        "files": [printable(part.name) for part in opened.parts],
        "server_would": health.server_would,
        "sound_until": health.sound_until and opened.position(health.sound_until),
        "unknown_commands": sorted({*map(printable, health.unknown)}),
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
        for note in health.notes:
            warn(f"note: {note}")
