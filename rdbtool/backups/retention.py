"""Decides which backups to keep. As in restic, a rule keeps the newest of each of its last N periods."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from rdbkit.io.stores import Store
from rdbtool.backups.locking import delete_data, locked, pending_name
from rdbtool.common.units import now_ms
from rdbtool.sources.backup_catalog import (
    Backup,
    Catalog,
    list_backups,
    read_catalog,
    require_name,
    undescribed_differentials,
)

# The backups of one period have the same local time in this format.
PERIODS = {"last": "", "hourly": "%F %H %z", "daily": "%F", "weekly": "%G %V", "monthly": "%Y %m"}


class Verdict(NamedTuple):
    backup: Backup
    reasons: list[str]  # These are the reasons to keep the backup. Without any, it is pruned.


def judge(
    backups: Sequence[Backup], keep: Mapping[str, int], now_ms: int, unusable: Sequence[Backup]
) -> list[Verdict]:
    """Judges the backups of one source, which come oldest first.

    A backup that is shrunk, unusable or dated in the future never displaces a good one. An unusable one
    stays as long as a rule would keep it if it were good, since parity or a lost file can bring it back.
    """
    reasons: dict[Backup, list[str]] = {each: [] for each in backups}
    usual = [each for each in backups if not (each.shrunk or each.taken_at_ms > now_ms)]
    good, covered = [each for each in usual if each not in unusable], set[Backup]()
    for rule, count in keep.items():
        for backup in _kept_by(rule, count, good):
            reasons[backup].append(rule)
        covered.update(_kept_by(rule, count, usual))
    horizon_ms = min((each.taken_at_ms for each in good if reasons[each]), default=0)
    for backup in backups:
        if not any(keep.values()):
            reasons[backup].append("nothing is pruned")
        elif backup.taken_at_ms > now_ms:
            reasons[backup].append("dated in the future")
        elif (backup.shrunk or backup in unusable) and (backup.taken_at_ms > horizon_ms or backup in covered):
            reasons[backup].append("shrunk" if backup.shrunk else "missing or damaged")
    needed = {each.base for each in backups if reasons[each]}
    for backup in backups:
        if backup.file in needed and not reasons[backup]:
            reasons[backup].append("a differential backup needs it")
    return [Verdict(*each) for each in reasons.items()]


def judge_in(
    store: Store,
    catalog: Catalog,
    keep: Mapping[str, int],
    now_ms: int,
    fresh: Backup | None = None,
    damaged: Backup | None = None,
) -> list[Verdict]:
    """Makes sure that one kept backup is intact: either `fresh`, which was just made, or the newest.

    `damaged` is a full backup whose hash this run has found to be wrong.
    """

    def holds(check: Callable[[Backup], bool], backup: Backup) -> bool:
        base = catalog.base_of(backup)
        return backup == fresh or (
            check(backup) and (backup.base is None or (base is not None and check(base)))
        )

    is_whole, is_intact = (
        cache(lambda each: each != damaged and each.is_whole_in(store)),
        cache(lambda each: each.is_intact_in(store)),
    )
    unusable = [each for each in catalog.backups if not holds(is_whole, each)]
    newest_first = (
        each for each in reversed(catalog.backups) if not each.shrunk and each.taken_at_ms <= now_ms
    )
    unusable += takewhile(lambda each: not holds(is_intact, each), newest_first)
    verdicts = judge(catalog.backups, keep, now_ms, unusable)
    for taken_at_ms in undescribed_differentials(store, catalog):
        earlier = [
            each for each in verdicts if not each.backup.base and each.backup.taken_at_ms < taken_at_ms
        ]
        for verdict in earlier[-1:]:
            verdict.reasons.append("a differential backup without a JSON file may need it")
    return verdicts


def delete_unkept(store: Store, verdicts: Sequence[Verdict]) -> None:
    """One rename takes a backup off the list. After a kill, the next run puts it back or finishes with it.

    The newest goes first, so that no listed backup ever lacks its full backup.
    """
    for backup in (each.backup for each in reversed(verdicts) if not each.reasons):
        store.rename(backup.json_file, pending_name(backup))
        delete_data(store, backup)
        store.delete(pending_name(backup))


def prune(store: Store, name: str | None, keep: Mapping[str, int], *, dry_run: bool) -> list[Verdict]:
    """Applies the rules to each source by itself, or only to the source called `name`."""
    require_name(store, name)
    verdicts = []
    for source in dict.fromkeys(each.name for each in list_backups(store, name).backups):
        with nullcontext() if dry_run else locked(store, source):
            verdicts += (own := judge_in(store, read_catalog(store, source), keep, now_ms()))
            if not dry_run:
                delete_unkept(store, own)
    return verdicts


def _kept_by(rule: str, count: int, backups: Sequence[Backup]) -> list[Backup]:
    newest = {_period(each, rule): each for each in backups}
    return list(newest.values())[::-1][:count]


def _period(backup: Backup, rule: str) -> str:
    moment = datetime.fromtimestamp(backup.taken_at_ms // 1000).astimezone()
    return moment.strftime(PERIODS[rule]) or backup.stem
