"""One run of `backup`: a verified backup, and then retention."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rdbkit.errors import Damaged
from rdbkit.io.durable import make_directory
from rdbkit.rdb.losses import WouldLose
from rdbtool.backups import retention
from rdbtool.backups.take import locked, take, take_cluster
from rdbtool.cluster.shard_sets import Shard, read_description
from rdbtool.common.endpoints import Endpoint, option
from rdbtool.common.units import now_ms
from rdbtool.live.disk_syncs import LastCopy
from rdbtool.sources.backup_catalog import Backup, list_backups
from rdbtool.sources.base import Source
from rdbtool.sources.identify import open_dataset
from rdbtool.sources.servers import ServerSource


@dataclass(frozen=True)
class BackupDestination(Endpoint):
    kind = "a directory for backups"
    path: Path
    backup_name: str | None = option("--name")


class Outcome(NamedTuple):
    taken: Backup
    baseline: Backup | None  # the backup that it was compared with
    verdicts: list[retention.Verdict]  # none if it has shrunk


def back_up(
    source: Source, directory: Path, name: str, keep: Mapping[str, int], max_shrink: float | None
) -> Outcome:
    """Without `max_shrink`, any size is accepted."""
    make_directory(directory)
    with locked(directory, name):
        now = now_ms()
        earlier = [each for each in list_backups(directory, name) if each.taken_at_ms <= now]
        good = [each for each in earlier if not each.shrunk]
        baseline = good[-1] if good and max_shrink is not None else None
        if isinstance(source, ServerSource):
            copies = _last_copies(source, directory, earlier, baseline, max_shrink or 0)
            source = replace(source, last_copies=copies, are_all_databases_meant=True)
        taken = _take(source, directory, name, baseline, max_shrink or 0)
        if taken.shrunk:
            return Outcome(taken, baseline, [])
        now = max(now_ms(), taken.taken_at_ms)
        verdicts = retention.judge_in(directory, list_backups(directory, name), keep, now, taken)
        retention.prune(directory, verdicts)
    return Outcome(taken, baseline, verdicts)


def plan_retention(
    directory: Path, name: str, keep: Mapping[str, int], *, accepts_shrink: bool
) -> list[retention.Verdict]:
    """What a run would keep and prune. After a flagged backup, the next is taken to be flagged too."""
    earlier = list_backups(directory, name) if directory.exists() else []
    rules = {} if earlier and earlier[-1].shrunk and not accepts_shrink else keep
    fresh = Backup(name, now_ms())
    return retention.judge_in(directory, [*earlier, fresh], rules, fresh.taken_at_ms, fresh)


def _last_copies(
    source: ServerSource,
    directory: Path,
    earlier: Sequence[Backup],
    baseline: Backup | None,
    max_shrink: float,
) -> dict[str, LastCopy]:
    last = next((each for each in reversed(earlier) if each.sync), None) or Backup("", 0)
    if not source.is_cluster:
        return {
            source.name: LastCopy(
                last.sync, last.created_at_ms, baseline.keys if baseline else None, max_shrink
            )
        }
    keys = {each.source: each.keys for each in _shards_of(directory, baseline)}
    times = {each.source: each.taken_at_ms for each in _shards_of(directory, last)}
    return {node: LastCopy(last.sync, times.get(node), keys.get(node), max_shrink) for node in keys | times}


def _shards_of(directory: Path, backup: Backup | None) -> list[Shard]:
    with suppress(Damaged, FileNotFoundError):  # a bad backup must not keep the next from being taken
        return read_description(directory / backup.file).shards if backup and backup.shards else []
    return []


def _take(source: Source, directory: Path, name: str, baseline: Backup | None, max_shrink: float) -> Backup:
    if isinstance(source, ServerSource) and source.is_cluster:
        from rdbtool.cluster.snapshots import take_set

        fetch = partial(take_set, source.without_progress(), on_progress=source.on_progress)
        return take_cluster(fetch, directory, Backup(name, now_ms(), source.name), baseline, max_shrink)
    with open_dataset(source) as reader:
        if reader.facts.rendering is not None and (losses := reader.facts.uncarried.losses):
            refusal = WouldLose("a replay", losses)
            refusal.hint = "`aoftool backup` copies the log as it is."
            raise refusal
        return take(reader, directory, Backup(name, now_ms(), reader.source.name), baseline, max_shrink)
