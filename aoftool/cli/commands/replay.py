"""aoftool replay"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated

import typer

from aoftool.cli.framework import options
from aoftool.cli.framework.results import Result, dump_file
from aoftool.recovery.replay import Recovered, recover
from rdbkit.errors import BadArgument
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, require_with, takes
from rdbtool.cli.framework.edit_options import dataset_edits
from rdbtool.cli.framework.printing import print_json, show
from rdbtool.cli.framework.source_options import Given, cluster_options
from rdbtool.cli.printers.loads import conclude_load
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.units import parse_duration_ms, parse_moment_ms, reading_notes
from rdbtool.convert.choices import OnExisting
from rdbtool.convert.edits import Edits
from rdbtool.live.servers import ServerDestination
from rdbtool.load.run import load_into, receiver_at


@takes(
    edits=dataset_edits,
    selection=shared.key_filter,
    of_log=options.skipping_options,
    of_server=cluster_options,
)
def replay(
    log: options.LogName,
    output: Annotated[str | None, option("PATH", "Write an RDB here.", "--output", "-o")] = None,
    to: Annotated[str | None, option("URL", "Or load it into this running server.", "--to")] = None,
    until: Annotated[
        str | None,
        typer.Option("--until", "--as-of", metavar="TIME", help="Stop after this moment, such as '10m ago'."),
    ] = None,
    before: Annotated[str | None, typer.Option(metavar="POSITION", help="Stop before this command.")] = None,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="POSITION", help="Leave out this command, or its transaction.")
    ] = None,
    script_timeout: Annotated[str | None, option("DURATION", "For an EVAL in the log. Default: 30s.")] = None,
    target: options.Target = None,
    allow_loss: shared.AllowLoss = False,
    with_modules: shared.WithModules = None,
    force: shared.Force = False,
    on_conflict: shared.OnExistingKey = None,
    dry_run: shared.DryRun = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    edits: Edits,
    selection: KeyFilter,
    of_log: Given,
    of_server: Given,
) -> None:
    """Write the dataset, now or at an earlier moment, as an RDB or into a server.

    \b
    Examples:
      aoftool replay /var/lib/redis -o now.rdb
      aoftool replay /var/lib/redis --until 2026-12-25T18:30:00Z -o before-the-deploy.rdb
      aoftool replay appendonly.aof --skip appendonly.aof:5120 --match 'user:*' --to redis://localhost
    """
    if (output is None) == (to is None):
        raise BadArgument("give either -o PATH or --to URL")
    require_with("--dry-run", dry_run, "--to", to)
    require_with("--on-conflict", on_conflict, "--to", to)
    require_with("--force", force, "-o", output)
    until_ms = None if until is None else parse_moment_ms(until)
    script_ms = None if script_timeout is None else parse_duration_ms(script_timeout)
    result = Result(target, with_modules, allow_loss, selection, edits, is_for_server=to is not None)
    given = Options({"--until": until_ms, **of_log, **of_server})
    with ExitStack() as stack:
        if output is not None:
            file = stack.enter_context(dump_file(output, log, force=force, as_json=as_json))
        else:
            stack.enter_context(refusing_losses(as_json=as_json))
            server = ServerDestination.at(to or "", given)
        opened = stack.enter_context(
            options.opened(log, given, label="Replaying", hidden=quiet, as_dataset=True)
        )
        if output is None:
            receiver = stack.enter_context(receiver_at(server, shared.target_of(target)))
        recovered = recover(opened, until_ms=until_ms, before=before, skips=skip or (), script_ms=script_ms)
        if output is not None:
            result.write(recovered.replay, file, output)
        else:
            with result.dataset(recovered.replay, None, receiver.target) as (reader, plan):
                load, problem = load_into(
                    receiver, reader, plan, on_conflict or OnExisting.FAIL, None, dry_run=dry_run
                )
    result.warnings += recovered.warnings
    lines = [*reading_notes(until), *_lines(recovered), result.reached(is_by_position=before is not None)]
    places = {"until_ms": until_ms, "stopped_at": recovered.stopped_at, "skipped": recovered.skipped}
    if output is None:
        load.outcome.warnings += result.replay_warnings()
        show(() if quiet or as_json else lines)
        more = {**result.replay_document(), **places}
        conclude_load(load, problem, more, dry_run=dry_run, as_json=as_json, quiet=quiet)
        return
    result.tell(output, lines, is_silent=quiet or as_json)
    if as_json:
        print_json({"ok": True, **result.document(output), **places})


def _lines(recovered: Recovered) -> Iterator[str]:
    extent = "to the end of the log" if recovered.stopped_at is None else f"up to {recovered.stopped_at}"
    yield f"Replayed {counted(recovered.replay.commands, 'command')}, {extent}."
    if recovered.skipped:
        yield f"Left out {', '.join(recovered.skipped)}."
    if flush := recovered.replay.last_flush:
        position = recovered.replay.log.position(flush[1])
        yield f"That includes the {flush[0]} at {position}; see --before, and `undo`."
