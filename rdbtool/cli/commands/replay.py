"""rdbtool replay"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rdbkit.errors import Error, Refused, Unreachable
from rdbkit.io.inputs import OnProgress
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import find_target
from rdbkit.text import counted, printable, quoted, to_text
from rdbtool.cli.framework import options
from rdbtool.cli.framework.exits import Finding, fail
from rdbtool.cli.framework.groups import dataset_edits, option, source_options, takes
from rdbtool.cli.framework.losses import loss_json, refusing_losses
from rdbtool.cli.framework.output import abridged, print_json, show, warn
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.common.endpoints import Options
from rdbtool.convert.choices import OnExisting
from rdbtool.convert.edits import Edits
from rdbtool.convert.run import Plan
from rdbtool.live.servers import ServerDestination
from rdbtool.sources.identify import identified, open_dataset

if TYPE_CHECKING:
    from rdbtool.load.delivery import Outcome, Rejection
    from rdbtool.load.run import Load, Receiver

_SHOWN_REFUSALS = 5

Policy = Annotated[
    OnExisting | None,
    typer.Option("--on-conflict", case_sensitive=False, help="For a key that the server has. Default: fail."),
]


class Rejected(Finding):
    kind = "rejected"


class Evicted(Finding):
    kind = "evicted"


class Full(Finding):
    kind = "full"


class InTheWay(Refused):
    kind = "conflicts"
    hint = "Nothing was written. --on-conflict skip keeps the server's, and replace overwrites them."


@takes(edits=dataset_edits, selection=options.key_filter, given=source_options)
def replay(
    source: options.Source,
    to: Annotated[str, option("URL", "The running server.", "--to")],
    on_conflict: Policy = None,
    target: Annotated[str | None, options.target_option("If it does not tell its version.")] = None,
    allow_loss: options.AllowLoss = False,
    with_modules: options.WithModules = None,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    edits: Edits,
    selection: KeyFilter,
    given: Options,
) -> None:
    """Load a dataset into a running server or cluster, of any version.

    \b
    Examples:
      rdbtool replay dump.rdb --to redis://localhost
      rdbtool replay /var/backups/redis --match 'user:*' --on-conflict replace --to rediss://db.internal
      rdbtool replay /var/backups/cluster --cluster --to redis://node1
    """
    modules, server = options.modules_of(with_modules, has_target=True), ServerDestination.at(to, given)
    plan = Plan(None, selection, edits, modules=modules, allow_loss=allow_loss)
    with (
        progress_bar("Loading", hidden=quiet) as on_progress,
        identified([source], given, on_progress) as (chosen,),
        receiver_at(server, target) as receiver,
        open_dataset(chosen) as reader,
        refusing_losses(as_json=as_json),
    ):
        load, problem = send(reader, receiver, plan, on_conflict, on_progress, dry_run=dry_run)
    conclude(load, problem, {"source": reader.source.name}, dry_run=dry_run, as_json=as_json, quiet=quiet)


def receiver_at(server: ServerDestination, target: str | None) -> AbstractContextManager["Receiver"]:
    from rdbtool.load import run

    return run.receiver_at(server, None if target is None else find_target(target))


def send(
    reader: Reader,
    receiver: "Receiver",
    plan: Plan,
    policy: OnExisting | None,
    on_progress: OnProgress | None,
    *,
    dry_run: bool,
) -> tuple["Load", Error | None]:
    from rdbtool.load.run import prepared

    name, policy = receiver.name, policy or OnExisting.FAIL
    with prepared(reader, receiver, plan, policy, on_progress) as load:
        load.survey()
        outcome = load.outcome
        if outcome.conflicts and policy is OnExisting.FAIL:
            outcome.keys, outcome.libraries = 0, set()
            return load, InTheWay(f"it already has {len(outcome.conflicts):,} of these names", path=name)
        if not plan.allow_loss:
            load.require_room()
        planned = outcome.keys
        try:
            if not dry_run:
                load.write(may_evict=plan.allow_loss)
        except Unreachable as error:
            error.cause = (
                f"{error.cause}, after at least {counted(outcome.keys, 'key')} had been written, each whole"
            )
            error.hint = "To finish, run it again with --on-conflict skip or replace."
            return load, error
    if outcome.is_stopped:
        return load, _stop(outcome, planned, name)
    if outcome.errors or (outcome.conflicts and policy is OnExisting.FAIL):
        refused = len(outcome.errors) + len(outcome.conflicts) * (policy is OnExisting.FAIL)
        return load, Rejected(f"the server refused {refused:,} of them; the others are written", path=name)
    if outcome.evicted:
        return load, Evicted(
            f"all were written, but it evicted {counted(outcome.evicted, 'key')} meanwhile", path=name
        )
    return load, None


def _stop(outcome: "Outcome", planned: int, name: str) -> Error:
    extent = f"the load was stopped with {outcome.keys:,} of {counted(planned, 'key')} written"
    hint = "Raise maxmemory. To finish, run it again with --on-conflict skip or replace."
    if outcome.is_out_of_memory:
        return Rejected(f"the server is out of memory, so {extent}", path=name, hint=hint)
    if outcome.evicted:
        return Evicted(
            f"the server evicted {counted(outcome.evicted, 'key')}, so {extent}", path=name, hint=hint
        )
    return Full(f"the server is about to reach maxmemory, so {extent}", path=name, hint=hint)


def conclude(
    load: "Load", problem: Error | None, more: dict[str, Any], *, dry_run: bool, as_json: bool, quiet: bool
) -> None:
    outcome, converted = load.outcome, load.converted
    document = {
        "keys": outcome.keys,
        "libraries": len(outcome.libraries),
        "servers": len(load.deliveries),
        "redirected": outcome.redirected,
        "expired": outcome.expired,
        "evicted": outcome.evicted,
        "conflicts": [{"db": db, "key": to_text(key)} for db, key in outcome.conflicts],
        "errors": [{"db": db, "key": to_text(key), "message": text} for db, key, text in outcome.errors],
        "target": converted.target.name,
        "dry_run": dry_run,
        "losses": [*map(loss_json, converted.losses)],
        "warnings": outcome.warnings,
        **more,
    }
    for loss in converted.losses:
        warn(f"lost: {loss}")
    if not as_json:
        for line in _problems(load, with_conflicts=isinstance(problem, InTheWay | Rejected)):
            warn(line)
        if not quiet and not isinstance(problem, InTheWay):
            show([_summary(load, dry_run=dry_run)])
    if problem is not None:
        fail(problem, as_json=as_json, fields=document)
    if as_json:
        print_json({"ok": True, **document})


def _named(db: int | None, key: bytes) -> str:
    return f"library {quoted(key)}" if db is None else f"db {db} {quoted(key)}"


def _problems(load: "Load", *, with_conflicts: bool) -> Iterator[str]:
    outcome = load.outcome
    yield from (f"warning: {printable(each)}" for each in outcome.warnings)
    yield from _refusals(outcome.errors)
    if with_conflicts:
        yield from abridged([f"conflict: {_named(*each)}" for each in outcome.conflicts])


def _refusals(errors: Sequence["Rejection"]) -> Iterator[str]:
    """A few of each kind, which is the first word of a server's error."""
    counts = Counter[str]()
    for db, key, text in errors:
        counts[kind := text.partition(" ")[0]] += 1
        if counts[kind] <= _SHOWN_REFUSALS:
            yield f"refused: {_named(db, key)}: {printable(text)}"
    for kind, count in counts.items():
        if count > _SHOWN_REFUSALS:
            yield f"... and {count - _SHOWN_REFUSALS:,} more with {printable(kind)}, which --json lists"


def _summary(load: "Load", *, dry_run: bool) -> str:
    outcome, verb = load.outcome, "Would write" if dry_run else "Wrote"
    libraries = f" and {counted(len(outcome.libraries), 'library', 'libraries')}" * bool(outcome.libraries)
    masters = f" to {len(load.deliveries):,} masters" * (len(load.deliveries) > 1)
    text = f"{verb} {counted(outcome.keys, 'key')}{libraries}{masters}, for {load.converted.target.name}."
    text += f" The server already had {len(outcome.conflicts):,} of the names." * bool(outcome.conflicts)
    text += f" The server evicted {counted(outcome.evicted, 'key')} meanwhile." * bool(outcome.evicted)
    expired = f" Skipped {counted(outcome.expired, 'key')} whose deadline has passed; see --ttl shift."
    return text + expired * bool(outcome.expired)
