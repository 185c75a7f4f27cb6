"""Defines `aoftool undo`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated

from aoftool.choices import OnConflict
from aoftool.cli.framework import options
from aoftool.cli.framework.outputs import dump_file
from aoftool.cli.printers.replays import WrittenReplay
from aoftool.recovery.output import settings_for, write_rdb_of
from rdbkit.aof.log import Log
from rdbkit.errors import BadArgument, Finding
from rdbkit.text import counted, quoted, to_text
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import fail, finish
from rdbtool.cli.framework.parsing import command_name
from rdbtool.cli.framework.source_options import Given
from rdbtool.common.endpoints import Options
from rdbtool.common.units import moment_text

if TYPE_CHECKING:
    from aoftool.recovery.undo.chosen_command import ChosenCommand
    from aoftool.recovery.undo.conflicts import Conflict
    from aoftool.recovery.undo.run import Undone


class Conflicts(Finding):
    kind = "conflicts"


@takes(modules=shared.target_modules, given=options.replaying_options)
def undo(
    log: options.LogName,
    output: options.Dump,
    last: Annotated[str | None, option("COMMAND", "Undo the latest command of this name.")] = None,
    at: Annotated[str | None, option("POSITION", "Undo the command at this position.")] = None,
    on_conflict: Annotated[
        OnConflict, option(None, "What to do with a destroyed key that later commands wrote to.")
    ] = OnConflict.KEEP_NEW,
    target: shared.Target = None,
    allow_loss: shared.AllowLoss = False,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    modules: list[str],
    given: Given,
) -> None:
    """Write the dataset as it is now, plus what one command destroyed.

    A command in a transaction or a script is undone with all of that transaction.
    If there are conflicts, they are listed and the exit code is 1. The output is still written.

    \b
    Examples:
      aoftool undo /var/lib/redis --last FLUSHALL -o recovered.rdb
      aoftool undo /var/lib/redis --at appendonly.aof.3.incr.aof:5120 --on-conflict merge -o recovered.rdb
    """
    from aoftool.recovery.undo import run
    from aoftool.recovery.undo.chosen_command import choose_at, choose_last

    if (last is None) == (at is None):
        raise BadArgument("name the command to undo, with either --last COMMAND or --at POSITION")
    plan = shared.plan_of(target, modules, allow_loss, shared.key_filter())
    settings = settings_for(options.settings_of(given), plan, output)
    with (
        dump_file(output, log, force=force, as_json=as_json) as file,
        options.opened(log, Options(given), label="Replaying", hidden=quiet, as_dataset=True) as opened,
    ):
        choice = (
            choose_last(opened, command_name(last or ""), settings) if at is None else choose_at(opened, at)
        )
        with run.undo(choice, on_conflict, settings) as undone:
            converted = write_rdb_of(undone.result, plan, file)
    written = WrittenReplay(undone.result, plan, converted, output, _warnings(undone, choice))
    written.tell(_lines(undone, choice), is_silent=as_json or (quiet and not undone.conflicts))
    document = {**written.as_json(), **_fields(undone, choice)}
    if undone.conflicts:
        cause = (
            f"{counted(len(undone.conflicts), 'conflict')}, settled by {on_conflict}; the output is written"
        )
        hint = "--on-conflict takes keep-new, keep-old or merge."
        fail(Conflicts(cause, hint=hint), as_json=as_json, fields=document)
    finish(document, as_json=as_json)


def _warnings(undone: "Undone", choice: "ChosenCommand") -> list[str]:
    found = []
    if undone.has_gap:
        found.append("A gap follows it: nothing is merged, and what was deleted then comes back.")
    if not undone.restored and not undone.conflicts:
        found.append(f"That {undone.name} destroyed nothing.")
    if choice.earlier and (found or not choice.has_many_earlier):
        found.append(f"It is not the only one. --at takes an earlier one: {', '.join(choice.earlier)}.")
    return found


def _lines(undone: "Undone", choice: "ChosenCommand") -> Iterator[str]:
    when = "" if undone.time_ms is None else f", of {moment_text(undone.time_ms)}"
    whole = f", with its whole transaction of {counted(undone.writes, 'write')}" if undone.transaction else ""
    brought_back = counted(undone.restored, "key")
    yield f"Undid {undone.name} at {undone.position}{when}{whole}, and brought back {brought_back}."
    if choice.later_expiries:
        passed_over = counted(choice.later_expiries, f"later {undone.name}")
        yield f"It passed over {passed_over} with which the server removed expired data."
    if undone.created:
        yield f"What it made stays: {counted(undone.created, 'key')}. `replay --skip` leaves that out too."
    yield from _conflict_lines(undone.conflicts, choice.log)
    for db, key in undone.merged_into:
        yield f"also merged: db {db} {quoted(key)}, since later writes moved data between it and a conflict"


def _conflict_lines(conflicts: "Sequence[Conflict]", log: Log) -> Iterator[str]:
    for each in conflicts:
        what = f"{each.kind} {quoted(each.key)}" if each.db is None else f"db {each.db} {quoted(each.key)}"
        later = (
            f", {counted(each.writes, 'later write')} from {log.position(each.first_write)}"
            if each.first_write
            else ""
        )
        problem = f" ({each.problem})" if each.problem else ""
        yield f"conflict: {what}{later}: {each.outcome}{problem}"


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
        "conflicts": [_conflict_json(each, choice.log) for each in undone.conflicts],
        "merged_into": [{"db": db, "key": to_text(key)} for db, key in undone.merged_into],
    }


def _conflict_json(conflict: "Conflict", log: Log) -> dict[str, object]:
    return {
        "db": conflict.db,
        "key": to_text(conflict.key),
        "kind": conflict.kind if conflict.db is None else "key",
        "first_write": conflict.first_write and log.position(conflict.first_write),
        "writes": conflict.writes,
        "outcome": conflict.outcome,
        "problem": conflict.problem,
    }
