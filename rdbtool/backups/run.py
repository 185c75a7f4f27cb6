"""One run of `backup` takes a verified backup, prunes older ones, and writes metrics."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from rdbkit.client.addresses import is_url
from rdbkit.damage.parity.coding import MISSING_LIBRARY, has_library
from rdbkit.errors import BadArgument, Damaged, Denied, Refused, Unreachable
from rdbkit.io import encryption
from rdbkit.io.durable import make_directory
from rdbkit.io.inputs import OnProgress
from rdbkit.io.places import open_store
from rdbkit.io.stores import LocalStore, Store, is_store_url
from rdbkit.rdb.losses import WouldLose
from rdbkit.scratch import hidden_scratch
from rdbkit.stored.writing import Packing
from rdbtool.backups import retention
from rdbtool.backups.cycle import Cycle, CyclePlan
from rdbtool.backups.locking import locked
from rdbtool.backups.metrics import write_metrics
from rdbtool.backups.names import checked_name, is_on_this_host, name_of_path, name_of_server, on_this_host
from rdbtool.backups.shrinking import ShrinkCheck, Shrunk
from rdbtool.backups.take import Taker
from rdbtool.cluster.shard_sets import SetFolder
from rdbtool.common.endpoints import Endpoint, Options, option
from rdbtool.common.notices import notify
from rdbtool.common.paths import keep_clear_of_sources
from rdbtool.common.units import now_ms
from rdbtool.live.disk_syncs import LastCopy
from rdbtool.sources.backup_catalog import (
    SET_ENDING,
    Backup,
    Catalog,
    list_backups,
    read_catalog,
    refuse_archive,
)
from rdbtool.sources.base import Source
from rdbtool.sources.identify import identified, open_dataset
from rdbtool.sources.servers import ServerSource


@dataclass(frozen=True)
class BackupDestination(Endpoint):
    kind = "a store for backups"

    store: Store
    backup_name: str | None = option("--name")

    @property
    def exists(self) -> bool:
        return not isinstance(self.store, LocalStore) or self.store.directory.is_dir()


@dataclass(frozen=True)
class BackupPlan:
    keep: Mapping[str, int]
    max_shrink: float | None  # None accepts any size.
    metrics_path: Path | None = None
    dry_run: bool = False
    packing: Packing = field(default=Packing(has_parity=True))
    cycle: CyclePlan | None = None  # Without this, every backup is a full one.
    allows_clear: bool = False  # This lets a backup that is not encrypted join ones that are.


class Outcome(NamedTuple):
    taken: Backup | None  # A dry run takes none.
    verdicts: list[retention.Verdict]
    problem: Shrunk | None = None


def run_backup(
    source_name: str,
    destination: BackupDestination,
    plan: BackupPlan,
    options: Options,
    on_progress: OnProgress | None,
) -> Outcome:
    name, store = _name_for(source_name, destination, options), destination.store
    keep_clear_of_sources(store.locate(), [source_name])
    metrics_path, start, is_success = None if plan.dry_run else plan.metrics_path, time.monotonic(), False
    try:
        with (
            hidden_scratch(bool(plan.packing.recipients)),
            identified([source_name], options, on_progress) as (source,),
        ):
            if destination.exists:
                refuse_archive(store)
            if destination.exists and not (plan.packing.recipients or plan.allows_clear):
                _refuse_clear_backup(store)
            if plan.dry_run:
                return Outcome(None, _planned_verdicts(store if destination.exists else None, name, plan))
            if isinstance(source, ServerSource):
                source = replace(source, is_one_node_meant=destination.backup_name is not None)
            if isinstance(store, LocalStore):
                make_directory(store.directory)
            outcome = back_up(source, store, name, plan)
        is_success = outcome.problem is None
        return outcome
    except BadArgument:  # This was no run, and the name may have been made from a mistyped address.
        metrics_path = None
        raise
    finally:
        if metrics_path is not None:
            backups = None
            with suppress(Unreachable):
                backups = read_catalog(store, name).backups if destination.exists else []
            write_metrics(
                metrics_path, name, backups, is_success=is_success, seconds=time.monotonic() - start
            )


def back_up(source: Source, store: Store, name: str, plan: BackupPlan) -> Outcome:
    if (packing := plan.packing).has_parity and not has_library():
        notify(f"This backup cannot heal itself: {MISSING_LIBRARY}.", "no_parity")
        packing = replace(packing, has_parity=False)
    with locked(store, name), ExitStack() as stack:
        now = now_ms()
        earlier = [each for each in list_backups(store, name).backups if each.taken_at_ms <= now]
        good = [each for each in earlier if not each.shrunk]
        baseline = good[-1] if good and plan.max_shrink is not None else None
        check = ShrinkCheck(baseline, plan.max_shrink or 0, _nodes_of(store, baseline))
        if cycle := plan.cycle and Cycle(plan.cycle, store, name, packing, stack):
            cycle.find_base(earlier, now, source.on_progress)
        if isinstance(source, ServerSource):
            copies = _last_copies(source, store, earlier, check)
            source = replace(source, last_copies=copies, are_all_databases_meant=True)
        taken = _take(source, Taker(store, name, packing, check, cycle, source.on_progress))
        if taken.keys is None:
            notify(
                "The records are too new for this rdbkit, so the backup was checked by its checksum alone."
            )
        for fault in taken.faults:
            notify(f"The backup is kept with a fault that its own server loads: {fault}.")
        if taken.shrunk:
            return Outcome(taken, [], check.finding(taken, _nodes_of(store, taken), store.locate(taken.file)))
        now = max(now_ms(), taken.taken_at_ms)
        damaged = cycle.damaged_base if cycle else None
        verdicts = retention.judge_in(store, list_backups(store, name), plan.keep, now, taken, damaged)
        return Outcome(taken, _pruned(store, verdicts))


def _pruned(store: Store, verdicts: list[retention.Verdict]) -> list[retention.Verdict]:
    """Credentials that may not delete are a defence of the backups, so they do not make the run fail."""
    try:
        retention.delete_unkept(store, verdicts)
    except Denied as error:
        notify(f"The backup is made, but the older ones were not pruned. {error}.")
        listed = store.list()
        for backup, reasons in verdicts:
            if not reasons and backup.json_file in listed:
                reasons.append("it may not be deleted")
    return verdicts


def _refuse_clear_backup(store: Store) -> None:
    names = store.list()
    sets = (SetFolder(store, each) for each in reversed(names) if each.endswith(SET_ENDING))
    for file in chain(names, chain.from_iterable(each.names() for each in sets)):
        if file.endswith(encryption.ENDING):
            cause = f"the store holds encrypted backups, such as {file}, and this one would be clear text"
            raise Refused(cause, path=store.locate(), remedy="allow_clear")


def _name_for(source_name: str, destination: BackupDestination, options: Options) -> str:
    """The name is known before the source is opened, so that a missing source still gets its metrics."""
    if destination.backup_name is not None:
        return checked_name(destination.backup_name)
    if is_store_url(source_name):
        return name_of_path(open_store(source_name).locate())
    name, is_local = name_of_path(source_name), True
    if is_url(source_name):
        server = ServerSource.at(source_name, options)
        name, is_local = name_of_server(server, is_cluster=server.is_cluster), is_on_this_host(server)
    return on_this_host(name) if is_local and not destination.store.is_local else name


def _planned_verdicts(store: Store | None, name: str, plan: BackupPlan) -> list[retention.Verdict]:
    """Says what a run would keep and prune. After a flagged backup, the next is assumed to be flagged too."""
    earlier, unreadable = list_backups(store, name) if store else Catalog([], [])
    base = plan.cycle and plan.cycle.due_base(earlier, plan.packing, now_ms())
    fresh = replace(
        Backup.planned(name, now_ms()),
        base=base.file if base else None,
        compression=plan.packing.compression,
        recipients=[*plan.packing.recipients],
    )
    rules = {} if earlier and earlier[-1].shrunk and plan.max_shrink is not None else plan.keep
    if store is None:
        return retention.judge([fresh], rules, fresh.taken_at_ms, [])
    return retention.judge_in(store, Catalog([*earlier, fresh], unreadable), rules, fresh.taken_at_ms, fresh)


def _take(source: Source, taker: Taker) -> Backup:
    if isinstance(source, ServerSource) and source.is_cluster:
        return taker.take_cluster(source)
    with open_dataset(source) as reader:
        if (rendering := reader.facts.rendering) is not None and (losses := reader.facts.uncarried.losses):
            is_log = rendering.format == "aof"
            refusal = WouldLose("a replay", losses)
            refusal.hint = "`aoftool backup` copies the AOF as it is." if is_log else "Convert the set first."
            raise refusal
        return taker.take(reader)


def _last_copies(
    source: ServerSource,
    store: Store,
    earlier: Sequence[Backup],
    check: ShrinkCheck,
) -> dict[str, LastCopy]:
    baseline, max_shrink, nodes = check
    last = next((each for each in reversed(earlier) if each.sync), None) or Backup.planned("", 0)
    if not source.is_cluster:
        return {
            source.name: LastCopy(
                last.sync, last.created_at_ms, baseline.keys if baseline else None, max_shrink
            )
        }
    keys = {node: count for node, (_, count) in nodes.items()}
    times = {node: moment_ms for node, (moment_ms, _) in _nodes_of(store, last).items()}
    return {node: LastCopy(last.sync, times.get(node), keys.get(node), max_shrink) for node in keys | times}


def _nodes_of(store: Store, backup: Backup | None) -> dict[str, tuple[int, int]]:
    if backup is not None and backup.shards:
        with suppress(Damaged, FileNotFoundError):  # A bad backup must not prevent the next one.
            return SetFolder(store, backup.file).read_description().nodes
    return backup.nodes if backup else {}
