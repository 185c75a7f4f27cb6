"""Defines `aoftool replay`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from aoftool.cli.framework import options
from aoftool.cli.framework.outputs import dump_file
from aoftool.cli.printers.replays import WrittenReplay, replay_json
from aoftool.recovery.output import dataset_for, settings_for, write_rdb_of
from aoftool.recovery.replay import recovered
from aoftool.recovery.report import warnings_about
from rdbkit.errors import BadArgument
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, require_with, takes
from rdbtool.cli.framework.edit_options import dataset_edits
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.parsing import parse_past_moment
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.source_options import Given, cluster_options
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.units import moment_text, parse_duration_ms, reading_notes
from rdbtool.convert.choices import OnExisting
from rdbtool.convert.edits import Edits
from rdbtool.live.servers import ServerDestination
from rdbtool.logs.stretch import Stretch
from rdbtool.sources.logs import JoinedShards

if TYPE_CHECKING:
    from rdbtool.logs.replay.result import Replayed


@takes(
    modules=shared.target_modules,
    edits=dataset_edits,
    selection=shared.key_filter,
    of_log=options.replaying_options,
    of_server=cluster_options,
)
def replay(
    log: options.LogName,
    output: options.OptionalDump = None,
    to: Annotated[
        str | None, option("URL", "Load the dataset into this running server instead.", "--to")
    ] = None,
    until: options.Until = None,
    before: options.Before = None,
    skip: options.Skips = None,
    script_timeout: Annotated[
        str | None, option("DURATION", "Give up on an EVAL in the AOF after this long. Default: 30s.")
    ] = None,
    target: shared.Target = None,
    allow_loss: shared.AllowLoss = False,
    force: shared.Force = False,
    on_conflict: shared.OnExistingKey = None,
    dry_run: shared.DryRun = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    modules: list[str],
    edits: Edits,
    selection: KeyFilter,
    of_log: Given,
    of_server: Given,
) -> None:
    """Replay an AOF to its end or to an earlier time, into a dump or a server.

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
    until_ms = parse_past_moment(until)
    plan = shared.plan_of(target, modules, allow_loss, selection, edits, is_for_server=to is not None)
    settings = settings_for(options.settings_of(of_log), plan, output)
    if script_timeout is not None:
        settings = replace(settings, script_seconds=parse_duration_ms(script_timeout) / 1000)
    given = Options({"--until": until_ms, **of_log, **of_server})

    opening = options.opened(
        log, given, label="Replaying", hidden=quiet, as_dataset=True, joins_shards=not (before or skip)
    )
    replaying = partial(recovered, settings=settings, until_ms=until_ms, before=before, skips=skip or ())
    if output is not None:
        with (
            dump_file(output, log, force=force, as_json=as_json) as file,
            opening as opened,
            replaying(opened) as (result, warnings),
        ):
            converted = write_rdb_of(result, plan, file)
        written = WrittenReplay(result, plan, converted, output, warnings)
        written.tell(_lines(result, until, before), is_silent=quiet or as_json)
        finish({**written.as_json(), **_places(result.stretch, until_ms)} if as_json else {}, as_json=as_json)
        return
    # Writing a file need not wait for the modules that talk to servers.
    from rdbtool.cli.printers.loads import conclude_load
    from rdbtool.load.run import load_into, receiver_at

    server, policy = ServerDestination.at(to or "", given), on_conflict or OnExisting.FAIL
    with (
        refusing_losses(as_json=as_json),
        opening as opened,
        receiver_at(server, plan.target) as receiver,
        replaying(opened) as (result, warnings),
        dataset_for(result, plan, receiver.target) as (reader, plan),
    ):
        load, problem = load_into(receiver, reader, plan, policy, None, dry_run=dry_run)
    load.outcome.warnings += [*warnings, *warnings_about(result)]
    show(() if quiet or as_json else _lines(result, until, before))
    more = {**replay_json(result), **_places(result.stretch, until_ms)}
    conclude_load(load, problem, more, dry_run=dry_run, as_json=as_json, quiet=quiet)


def _places(stretch: Stretch, until_ms: int | None) -> dict[str, object]:
    return {"until_ms": until_ms, "stopped_at": stretch.stopped_at, "skipped": stretch.skipped_positions}


def _lines(done: "Replayed[None]", until: str | None, before: str | None) -> Iterator[str]:
    yield from reading_notes(until)
    stopped_at, skipped = done.stretch.stopped_at, done.stretch.skipped_positions
    extent = "to the end of the AOF" if stopped_at is None else f"up to {stopped_at}"
    needed = f", of which the chosen keys needed {done.commands_run:,}" if done.settings.selection else ""
    if isinstance(done.log, JoinedShards):
        extent, needed = "in the shards of the cluster", ""
    yield f"Replayed {counted(done.commands, 'command')}, {extent}{needed}."
    if skipped:
        yield f"Left out {', '.join(skipped)}."
    if flush := done.last_flush:
        yield f"That includes the {flush[0]} at {done.log.position(flush[1])}; see --before, and `undo`."
    if done.time_ms is None:
        yield "The AOF does not say what moment that is."
    else:
        second = ", or within that second" if before is not None else ", to the end of that second"
        yield f"The moment reached is {moment_text(done.time_ms)}{'' if done.time_is_exact else second}."
