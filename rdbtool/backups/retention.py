"""Which backups to keep, by restic's rules: the newest of each of the last N periods that have one."""

import shutil
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from rdbkit.io.durable import sync_directory
from rdbtool.sources.backup_catalog import Backup, draft_label

# What the backups of one period have in common, in local time.
PERIODS = {"last": "", "hourly": "%F %H %z", "daily": "%F", "weekly": "%G %V", "monthly": "%Y %m"}


class Verdict(NamedTuple):
    backup: Backup
    reasons: list[str]  # to keep it; none if it is to be pruned


def judge(
    backups: Sequence[Backup], keep: Mapping[str, int], now_ms: int, unusable: Sequence[Backup]
) -> list[Verdict]:
    """Of one source's, oldest first. None that is shrunk, unusable or future displaces a good one."""
    reasons: dict[Backup, list[str]] = {each: [] for each in backups}
    good = [each for each in backups if not (each.shrunk or each in unusable or each.taken_at_ms > now_ms)]
    for rule, count in keep.items():
        newest = {_period(each, rule): each for each in good}
        for backup in list(newest.values())[::-1][:count]:
            reasons[backup].append(rule)
    horizon_ms = min((each.taken_at_ms for each in good if reasons[each]), default=0)
    for backup in backups:
        if not any(keep.values()):
            reasons[backup].append("nothing is pruned")
        elif backup.taken_at_ms > now_ms:
            reasons[backup].append("dated in the future")
        elif backup.taken_at_ms > horizon_ms and (backup.shrunk or backup in unusable):
            reasons[backup].append("shrunk" if backup.shrunk else "missing or damaged")
    return [Verdict(*each) for each in reasons.items()]


def judge_in(
    directory: Path,
    backups: Sequence[Backup],
    keep: Mapping[str, int],
    now_ms: int,
    fresh: Backup | None = None,
) -> list[Verdict]:
    """Some backup that is kept is known to be intact: `fresh`, which is just being made, or the newest."""
    unusable = [each for each in backups if each != fresh and not each.is_whole_in(directory)]
    newest_first = (each for each in reversed(backups) if not each.shrunk and each.taken_at_ms <= now_ms)
    unusable += takewhile(lambda each: each != fresh and not each.is_intact_in(directory), newest_first)
    return judge(backups, keep, now_ms, unusable)


def prune(directory: Path, verdicts: Sequence[Verdict]) -> None:
    """One rename takes a backup off the list. After a kill, the next run puts it back or finishes with it."""
    for backup in (each.backup for each in verdicts if not each.reasons):
        data, hidden = directory / backup.file, f".{draft_label(backup.name)}.{backup.taken_at_ms}"
        description = (directory / backup.json_file).replace(directory / f"{hidden}.tmp")
        sync_directory(directory)
        if data.is_dir():
            shutil.rmtree(data.rename(directory / f"{hidden}-set.tmp"))
        data.unlink(missing_ok=True)
        description.unlink()
    sync_directory(directory)


def _period(backup: Backup, rule: str) -> str:
    moment = datetime.fromtimestamp(backup.taken_at_ms // 1000).astimezone()
    return moment.strftime(PERIODS[rule]) or backup.stem
