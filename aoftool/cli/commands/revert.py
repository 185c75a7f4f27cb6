"""Defines `aoftool revert`."""

from contextlib import ExitStack
from functools import partial
from typing import Annotated

from aoftool.choices import OnConflict
from aoftool.cli.framework import live_changes, options
from aoftool.cli.framework.live_changes import LiveChange
from aoftool.cli.framework.outputs import dump_file
from aoftool.cli.printers.replays import WrittenReplay
from aoftool.recovery.output import settings_for, write_rdb_of
from rdbkit.errors import BadArgument
from rdbkit.kernels._filter import KeyFilter
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import Section, option, require_with, switch, takes
from rdbtool.cli.framework.parsing import command_name, parse_past_moment
from rdbtool.cli.framework.source_options import Given, cluster_options
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.units import reading_notes
from rdbtool.live.servers import ServerDestination


@takes(
    modules=shared.target_modules,
    keys=shared.key_filter,
    of_log=options.replaying_options,
    of_server=cluster_options,
)
def revert(
    log: options.LogName,
    since: Annotated[str | None, option("TIME", "Take back the writes from this time on.")] = None,
    until: Annotated[str | None, option("TIME", "Stop after this time. Default: the end of the AOF.")] = None,
    first: Annotated[str | None, option("POSITION", "Begin with this command.", "--from")] = None,
    before: options.Before = None,
    to: live_changes.To = None,
    output: options.OptionalDump = None,
    commands: Annotated[
        list[str] | None,
        option("NAME", "Take only commands of this name.", "--command", section=Section.FILTERS),
    ] = None,
    on_conflict: Annotated[
        OnConflict, option(None, "What to do with a key that was written again since.")
    ] = OnConflict.KEEP_NEW,
    rollback: live_changes.Rollback = None,
    dry_run: shared.DryRun = False,
    target: shared.Target = None,
    allow_loss: shared.AllowLoss = False,
    insist: Annotated[
        bool,
        switch("--insist", "Go on even if the server seems to be another, or slots moved in the window."),
    ] = False,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    modules: list[str],
    keys: KeyFilter,
    of_log: Given,
    of_server: Given,
) -> None:
    """Take back the matching writes of a period, on a running server or in a dump.

    Each key that those writes changed gets its earlier value and TTL, or is deleted if they created it.
    A key that was written again since is a conflict. Conflicts are listed, and the exit code is 1
    if any of them stays as it is. In a server's own AOF, times need `aof-timestamp-enabled yes`.

    \b
    Examples:
      aoftool revert /var/lib/redis --since 14:05 --until 14:15 --match 'user:*' --dry-run
      aoftool revert /var/lib/redis --since 14:05 --until 14:15 --match 'user:*' --to redis://localhost
      aoftool revert appendonly.aof --from appendonly.aof:5120 --command del -o repaired.rdb
    """
    from aoftool.cli.printers.reverts import Report
    from aoftool.recovery.revert.live import CatchUp
    from aoftool.recovery.revert.run import refuse_imports, reversal
    from aoftool.recovery.revert.window import window_in
    from aoftool.recovery.swaps.run import apply_plan, server_of

    if since is None and first is None:
        raise BadArgument("say where the writes begin, with --since TIME or --from POSITION")
    if (output is not None and to is not None) or not (output or to or dry_run):
        raise BadArgument("give either -o PATH or --to URL, or see the plan with --dry-run")
    require_with("--force", force, "-o", output)
    require_with("--rollback", rollback, "--to", to)
    require_with("--with-module or --without-module", modules or None, "-o", output)
    since_ms, until_ms = parse_past_moment(since), parse_past_moment(until)
    if since_ms is not None and until_ms is not None and since_ms > until_ms:
        raise BadArgument("--since is later than --until")
    plan, output = shared.plan_of(target, modules, allow_loss, KeyFilter()), None if dry_run else output
    settings, given = settings_for(options.settings_of(of_log), plan, output), Options(of_log | of_server)
    change = LiveChange.of(ServerDestination.at(to, given), rollback, log, of_server) if to else None
    names = frozenset(map(command_name, commands or ()))

    with refusing_losses(as_json=as_json), ExitStack() as stack:
        file = output and stack.enter_context(dump_file(output, log, force=force, as_json=as_json))
        opening = partial(options.opened, log, given, label="Replaying", as_dataset=True, needs_writes=True)
        opened = stack.enter_context(opening(hidden=quiet))
        window = window_in(
            opened, keys, names, since_ms=since_ms, until_ms=until_ms, first=first, before=before
        )
        if not insist:
            refuse_imports(window)
        live = change and stack.enter_context(
            server_of(opened, change.server, plan.target, settings, is_trusted=insist)
        )
        planned = stack.enter_context(reversal(window, on_conflict, settings, keeps_keys=bool(output)))
        conflicts, applied = planned.conflicts, None
        if change and live and not dry_run:
            planned.result.refuse_losses(allows_loss=allow_loss)
            catch_up = CatchUp(planned, on_conflict, settings, partial(opening, hidden=True), stack)
            applied = apply_plan(
                planned.swaps, live, change.rollback, change.announce, catch_up, planned.tied_to
            )
            conflicts = applied.conflicts_with(catch_up.conflicts)
        report = Report(
            planned, conflicts, change, applied, [*reading_notes(since, until)], is_dry_run=dry_run
        )
        if file and output:
            report.written = WrittenReplay(
                planned.result, plan, write_rdb_of(planned.result, plan, file), output
            )
    report.conclude(as_json=as_json, quiet=quiet)
