"""Defines `aoftool undo`."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from aoftool.choices import OnConflict
from aoftool.cli.framework import live_changes, options
from aoftool.cli.framework.live_changes import LiveChange
from aoftool.cli.framework.outputs import dump_file
from aoftool.cli.printers.conflicts import conflict_finding, conflict_json, conflict_lines
from aoftool.cli.printers.replays import WrittenReplay, replay_json
from aoftool.recovery.output import settings_for, write_rdb_of
from aoftool.recovery.report import warnings_about
from rdbkit.errors import BadArgument
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, require_with, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.parsing import command_name
from rdbtool.cli.framework.printing import show, warn_all
from rdbtool.cli.framework.source_options import Given, cluster_options
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.units import moment_text
from rdbtool.live.servers import ServerDestination

if TYPE_CHECKING:
    from aoftool.recovery.swaps.live_server import LiveServer
    from aoftool.recovery.undo.chosen_command import ChosenCommand
    from aoftool.recovery.undo.run import Undone


@takes(modules=shared.target_modules, of_log=options.replaying_options, of_server=cluster_options)
def undo(
    log: options.LogName,
    output: options.OptionalDump = None,
    to: live_changes.To = None,
    last: Annotated[str | None, option("COMMAND", "Undo the latest command of this name.")] = None,
    at: Annotated[str | None, option("POSITION", "Undo the command at this position.")] = None,
    on_conflict: Annotated[
        OnConflict, option(None, "What to do with a destroyed key that later commands wrote to.")
    ] = OnConflict.KEEP_NEW,
    rollback: live_changes.Rollback = None,
    dry_run: shared.DryRun = False,
    target: shared.Target = None,
    allow_loss: shared.AllowLoss = False,
    insist: live_changes.Insist = False,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    modules: list[str],
    of_log: Given,
    of_server: Given,
) -> None:
    """Bring back what one command destroyed, in a dump or on a running server.

    A command in a transaction or a script is undone with all of that transaction.
    If there are conflicts, they are listed and the exit code is 1. The rest is still brought back.

    \b
    Examples:
      aoftool undo /var/lib/redis --last FLUSHALL --dry-run
      aoftool undo /var/lib/redis --last FLUSHALL --to redis://localhost
      aoftool undo /var/lib/redis --at appendonly.aof.3.incr.aof:5120 --on-conflict merge -o recovered.rdb
    """
    from aoftool.recovery.swaps.run import server_of
    from aoftool.recovery.undo import run
    from aoftool.recovery.undo.chosen_command import choose_at, choose_last

    if (last is None) == (at is None):
        raise BadArgument("name the command to undo, with either --last COMMAND or --at POSITION")
    if (output is not None and to is not None) or not (output or to or dry_run):
        raise BadArgument("give either -o PATH or --to URL, or see the plan with --dry-run")
    require_with("--force", force, "-o", output)
    require_with("--insist", insist, "--to", to)
    require_with("--rollback", rollback, "--to", to)
    require_with("--with-module or --without-module", modules or None, "-o", output)
    plan, given = (
        shared.plan_of(target, modules, allow_loss, shared.key_filter()),
        Options(of_log | of_server),
    )
    output = None if dry_run else output
    settings = settings_for(options.settings_of(of_log), plan, output)
    change = LiveChange.of(ServerDestination.at(to, given), rollback, log, of_server) if to else None
    with refusing_losses(as_json=as_json), ExitStack() as stack:
        file = output and stack.enter_context(dump_file(output, log, force=force, as_json=as_json))
        opened = stack.enter_context(
            options.opened(log, given, label="Replaying", hidden=quiet, as_dataset=True, needs_writes=True)
        )
        choice = (
            choose_last(opened, command_name(last or ""), settings) if at is None else choose_at(opened, at)
        )
        if file:
            undone = stack.enter_context(run.undo(choice, on_conflict, settings))
            converted = write_rdb_of(undone.result, plan, file)
        else:
            live = None
            if change:
                opening = server_of(opened, change.server, plan.target, settings, is_trusted=insist)
                live = stack.enter_context(opening)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            undone = stack.enter_context(run.undo(choice, on_conflict, settings, folder))
            if change:
                undone.result.refuse_losses(allows_loss=allow_loss)
            undone, lines, document = _carry_out(undone, live, change, dry_run=dry_run)
    is_silent, warnings = as_json or (quiet and not undone.conflicts), _warnings(undone, choice)
    if output:
        written = WrittenReplay(undone.result, plan, converted, output, warnings)
        written.tell(_lines(undone, choice), is_silent=is_silent)
        document, result = written.as_json(), "the output is written"
    else:
        document["warnings"] = warnings = [*warnings, *warnings_about(undone.result)]
        warn_all(f"warning: {printable(each)}" for each in warnings)
        show(() if is_silent else [*lines, *_lines(undone, choice, is_dry_run=dry_run)])
        result = "nothing was changed" if dry_run else "the rest is brought back"
    finish(document | _fields(undone, choice), conflict_finding(undone.conflicts, result), as_json=as_json)


def _carry_out(
    undone: "Undone", live: "LiveServer | None", change: LiveChange | None, *, dry_run: bool
) -> tuple["Undone", list[str], dict[str, object]]:
    """Returns what really came of the plan, and the lines and fields that say so."""
    from aoftool.cli.printers.previews import preview_json, preview_lines
    from aoftool.recovery.swaps.preview import preview_of
    from aoftool.recovery.swaps.run import apply_plan
    from aoftool.recovery.undo.live import load_definitions

    preview, applied = preview_of(undone.swaps()), None
    if change and live and not dry_run:
        applied = apply_plan(undone.swaps, live, change.rollback, change.announce)
        conflicts = applied.conflicts_with([*undone.conflicts, *load_definitions(undone, live)])
        restored = max(undone.restored - (len(conflicts) - len(undone.conflicts)), 0)
        undone = undone._replace(conflicts=conflicts, restored=restored)
    lines = [
        *(change.lines(applied) if change and applied else ()),
        *preview_lines(preview, with_samples=dry_run),
    ]
    keys = applied.swapped if applied else preview.keys
    of_change = change.as_json(applied) if change else {"rollback": None}
    fields = {"dry_run": dry_run, "keys": keys, **of_change, **preview_json(preview)}
    return undone, lines, fields | replay_json(undone.result)


def _warnings(undone: "Undone", choice: "ChosenCommand") -> list[str]:
    found = []
    if undone.has_gap:
        found.append("A gap follows it: nothing is merged, and what was deleted then comes back.")
    if not undone.restored and not undone.conflicts:
        found.append(f"That {undone.name} destroyed nothing, or all of it is back already.")
    if choice.earlier and (found or not choice.has_many_earlier):
        found.append(f"It is not the only one. --at takes an earlier one: {', '.join(choice.earlier)}.")
    return found


def _lines(undone: "Undone", choice: "ChosenCommand", *, is_dry_run: bool = False) -> Iterator[str]:
    when = "" if undone.time_ms is None else f", of {moment_text(undone.time_ms)}"
    whole = f", with its whole transaction of {counted(undone.writes, 'write')}" if undone.transaction else ""
    has_others = undone.libraries or undone.has_definitions
    nouns = ("key or definition", "keys and definitions") if has_others else ("key", "keys")
    brought_back = counted(undone.restored, *nouns)
    undid, brought = ("Would undo", "bring") if is_dry_run else ("Undid", "brought")
    yield f"{undid} {undone.name} at {undone.position}{when}{whole}, and {brought} back {brought_back}."
    if choice.later_expiries:
        passed_over = counted(choice.later_expiries, f"later {undone.name}")
        yield f"It passed over {passed_over} with which the server removed expired data."
    if undone.created:
        yield f"What it made stays: {counted(undone.created, 'key')}. `replay --skip` leaves that out too."
    yield from conflict_lines(undone.conflicts, choice.log)
    for db, key in undone.merged_into:
        yield f"also merged: db {db} {quoted(key)}, since later writes moved data between it and a conflict"


def _fields(undone: "Undone", choice: "ChosenCommand") -> dict[str, object]:
    return {
        "undone": {
            "command": undone.name,
            "position": undone.position,
            "time_ms": undone.time_ms,
            "transaction": undone.transaction,
            "writes": undone.writes,
        },
        "later_expiries": choice.later_expiries,
        "restored": undone.restored,
        "conflicts": [conflict_json(each, choice.log) for each in undone.conflicts],
        "merged_into": [{"db": db, "key": to_text(key)} for db, key in undone.merged_into],
    }
