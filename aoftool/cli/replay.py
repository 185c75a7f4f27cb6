"""aoftool replay"""

from typing import Annotated

import typer

from aoftool.cli import options
from aoftool.cli.results import Result, dump_file
from aoftool.recover import recover
from rdbkit.text import counted
from rdbtool.cli import options as shared
from rdbtool.cli.output import print_json
from rdbtool.units import parse_moment_ms, zone_notes


def replay(
    log: options.LogName,
    output: options.Dump,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop after this moment, such as '10m ago'.")
    ] = None,
    before: Annotated[str | None, typer.Option(metavar="POSITION", help="Stop before this command.")] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="POSITION", help="Leave out this command, or its transaction.")
    ] = None,
    target: options.Target = None,
    allow_loss: options.AllowLoss = False,
    with_modules: shared.WithModules = None,
    map_commands: options.MapCommands = None,
    skip_commands: options.SkipCommands = None,
    force: shared.Force = False,
    dbs: shared.Dbs = None,
    keys: shared.Keys = None,
    match: shared.Match = None,
    exclude: shared.Exclude = None,
    types: shared.Types = None,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
) -> None:
    """Write the dataset, now or at an earlier moment, as an RDB.

    \b
    Examples:
      aoftool replay /var/lib/redis -o now.rdb
      aoftool replay /var/lib/redis --until 2026-12-25T18:30:00Z -o before-the-deploy.rdb
      aoftool replay appendonly.aof --skip appendonly.aof:5120 --target valkey-9.1 -o dump.rdb
    """
    until_ms = None if until is None else parse_moment_ms(until)
    result = Result(target, with_modules, allow_loss, shared.key_filter(dbs, keys, match, exclude, types))
    with (
        dump_file(output, log, force=force, as_json=as_json) as file,
        options.opened(log, map_commands, skip_commands, label="Replaying", hidden=quiet) as opened,
    ):
        recovered = recover(opened, until_ms=until_ms, before=before, skips=skip or ())
        result.write(recovered.replay, file, output)
    result.warnings += recovered.warnings
    extent = "to the end of the log" if recovered.stopped_at is None else f"up to {recovered.stopped_at}"
    lines = [*zone_notes(until), f"Replayed {counted(recovered.replay.commands, 'command')}, {extent}."]
    lines += [f"Left out {', '.join(recovered.skipped)}."] * bool(recovered.skipped)
    if flush := recovered.replay.last_flush:
        lines.append(
            f"That includes the {flush[0]} at {opened.position(flush[1])}; see --before, and `undo`."
        )
    result.tell(
        output, [*lines, result.reached(is_by_position=before is not None)], is_silent=quiet or as_json
    )
    if as_json:
        places = {"until_ms": until_ms, "stopped_at": recovered.stopped_at, "skipped": recovered.skipped}
        print_json({"ok": True, **result.document(output), **places})
