"""One run of `backup` takes a verified backup, prunes older ones, and writes metrics."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from rdbkit.client.addresses import is_url
from rdbkit.errors import BadArgument, Damaged, Finding
from rdbkit.io.durable import check_output, keep_clear, make_directory
from rdbkit.io.inputs import OnProgress
from rdbkit.io.stores import LocalStore, Store
from rdbkit.rdb.losses import WouldLose
from rdbkit.text import counted
from rdbtool.backups import retention
from rdbtool.backups.locking import locked
from rdbtool.backups.metrics import write_metrics
from rdbtool.backups.names import checked_name, name_of_path, name_of_server
from rdbtool.backups.take import ShrinkCheck, shrinkage, take, take_cluster
from rdbtool.cluster.shard_sets import SetFolder, Shard
from rdbtool.common.endpoints import Endpoint, Options, option
from rdbtool.common.notices import notify
from rdbtool.common.paths import source_paths
from rdbtool.common.units import now_ms, size_text
from rdbtool.live.disk_syncs import LastCopy
from rdbtool.sources.backup_catalog import Backup, list_backups, read_catalog
from rdbtool.sources.base import Source
from rdbtool.sources.identify import identified, open_dataset
from rdbtool.sources.servers import ServerSource


@dataclass(frozen=True)
class BackupDestination(Endpoint):
    kind = "a directory for backups"

    path: Path
    backup_name: str | None = option("--name")


@dataclass(frozen=True)
class BackupPlan:
    keep: Mapping[str, int]
    max_shrink: float | None  # None accepts any size.
    metrics_path: Path | None = None
    dry_run: bool = False


class Shrunk(Finding):
    kind = "shrunk"
    hint = "The backup is kept, and nothing was pruned."
    remedy = "accept_shrink"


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
    name, store = _name_for(source_name, destination, options), LocalStore(destination.path)
    keep_clear(destination.path, source_paths(source_name))
    if plan.metrics_path is not None:
        check_output(plan.metrics_path, replace=True, inputs=source_paths(source_name))
    metrics_path, start, is_success = None if plan.dry_run else plan.metrics_path, time.monotonic(), False
    try:
        with identified([source_name], options, on_progress) as (source,):
            if plan.dry_run:
                return Outcome(
                    None, _planned_verdicts(store if destination.path.exists() else None, name, plan)
                )
            if isinstance(source, ServerSource):
                source = replace(source, is_one_node_meant=destination.backup_name is not None)
            make_directory(destination.path)
            outcome = back_up(source, store, name, plan)
        is_success = outcome.problem is None
        return outcome
    except BadArgument:  # This was no run, and the name may have been made from a mistyped address.
        metrics_path = None
        raise
    finally:
        if metrics_path is not None:
            backups = read_catalog(store, name).backups if destination.path.is_dir() else []
            write_metrics(
                metrics_path, name, backups, is_success=is_success, seconds=time.monotonic() - start
            )


def back_up(source: Source, store: Store, name: str, plan: BackupPlan) -> Outcome:
    with locked(store, name):
        now = now_ms()
        earlier = [each for each in list_backups(store, name) if each.taken_at_ms <= now]
        good = [each for each in earlier if not each.shrunk]
        check = ShrinkCheck(good[-1] if good and plan.max_shrink is not None else None, plan.max_shrink or 0)
        if isinstance(source, ServerSource):
            copies = _last_copies(source, store, earlier, check)
            source = replace(source, last_copies=copies, are_all_databases_meant=True)
        taken = _take(source, store, name, check)
        if taken.keys is None:
            notify(
                "The records are too new for this rdbkit, so the backup was checked by its checksum alone."
            )
        for fault in taken.faults:
            notify(f"The backup is kept with a fault that its own server loads: {fault}.")
        if taken.shrunk and check.baseline is not None:
            return Outcome(taken, [], _shrunk(check.baseline, taken, store))
        now = max(now_ms(), taken.taken_at_ms)
        verdicts = retention.judge_in(store, list_backups(store, name), plan.keep, now, taken)
        retention.delete_unkept(store, verdicts)
    return Outcome(taken, verdicts)


def _name_for(source_name: str, destination: BackupDestination, options: Options) -> str:
    """The name is known before the source is opened, so that a missing source still gets its metrics."""
    if destination.backup_name is not None:
        return checked_name(destination.backup_name)
    if not is_url(source_name):
        return name_of_path(source_name)
    server = ServerSource.at(source_name, options)
    return name_of_server(server, is_cluster=server.is_cluster)


def _planned_verdicts(store: Store | None, name: str, plan: BackupPlan) -> list[retention.Verdict]:
    """Says what a run would keep and prune. After a flagged backup, the next is assumed to be flagged too."""
    earlier, fresh = list_backups(store, name) if store else [], Backup.planned(name, now_ms())
    rules = {} if earlier and earlier[-1].shrunk and plan.max_shrink is not None else plan.keep
    if store is None:
        return retention.judge([fresh], rules, fresh.taken_at_ms, [])
    return retention.judge_in(store, [*earlier, fresh], rules, fresh.taken_at_ms, fresh)


def _take(source: Source, store: Store, name: str, check: ShrinkCheck) -> Backup:
    if isinstance(source, ServerSource) and source.is_cluster:
        return take_cluster(source, store, Backup.planned(name, now_ms(), source.name), check)
    with open_dataset(source) as reader:
        if (rendering := reader.facts.rendering) is not None and (losses := reader.facts.uncarried.losses):
            is_log = rendering.format == "aof"
            refusal = WouldLose("a replay", losses)
            refusal.hint = "`aoftool backup` copies the AOF as it is." if is_log else "Convert the set first."
            raise refusal
        return take(reader, store, Backup.planned(name, now_ms(), reader.source.name), check)


def _shrunk(baseline: Backup, taken: Backup, store: Store) -> Shrunk:
    if taken.keys is None or baseline.keys is None:
        change = f"{size_text(taken.bytes)}, against {size_text(baseline.bytes)}"
    else:
        change = f"{counted(taken.keys, 'key')} and {size_text(taken.rdb_bytes)}"
        change += f", against {baseline.keys:,} and {size_text(baseline.rdb_bytes)}"
    cause = f"the data has shrunk by {shrinkage(baseline, taken):.0%}: {change} in {baseline.file}"
    return Shrunk(cause, path=store.locate(taken.file))


def _last_copies(
    source: ServerSource,
    store: Store,
    earlier: Sequence[Backup],
    check: ShrinkCheck,
) -> dict[str, LastCopy]:
    baseline, max_shrink = check
    last = next((each for each in reversed(earlier) if each.sync), None) or Backup.planned("", 0)
    if not source.is_cluster:
        return {
            source.name: LastCopy(
                last.sync, last.created_at_ms, baseline.keys if baseline else None, max_shrink
            )
        }
    keys = {each.source: each.keys for each in _shards_of(store, baseline)}
    times = {each.source: each.taken_at_ms for each in _shards_of(store, last)}
    return {node: LastCopy(last.sync, times.get(node), keys.get(node), max_shrink) for node in keys | times}


def _shards_of(store: Store, backup: Backup | None) -> list[Shard]:
    with suppress(Damaged, FileNotFoundError):  # A bad backup must not prevent the next one.
        return SetFolder(store, backup.file).read_description().shards if backup and backup.shards else []
    return []
