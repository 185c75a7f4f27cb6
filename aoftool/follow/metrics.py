"""Defines the metrics of `follow`, and rewrites their file for as long as it runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from aoftool.follow.archive_files import ArchiveFiles
from aoftool.follow.link import Follower
from aoftool.follow.shipping import Shipper
from rdbkit.aof.archive.index import spans_and_gaps
from rdbkit.aof.log import Gap
from rdbtool.common.gauges import Gauges, data_age
from rdbtool.common.notices import notify
from rdbtool.common.units import now_ms

GAUGES = Gauges(
    "rdbkit_follow_",
    {
        "up": "Whether the follower is recording its server's stream.",
        "updated_timestamp_seconds": "When these figures were written.",
        "lag_seconds": "How long ago the archive was last known to have all of the server's writes.",
        "last_success_timestamp_seconds": "When that was.",
        "data_timestamp_seconds": "The latest moment that can be recovered from the archive.",
        "data_age_seconds": "How old that moment is.",
        "oldest_timestamp_seconds": "The earliest moment that can be recovered from the archive.",
        "gaps": "Gaps in the archive.",
        "lost_gaps": "Gaps whose commands are missing.",
        "last_gap_timestamp_seconds": "When the newest gap ended, or 0.",
        "copy_up": "Whether the last attempt to update the copy succeeded.",
        "copy_lag_seconds": "How old the copy's last moment is, or else how long the follower has run.",
        "copy_last_success_timestamp_seconds": "When the copy last caught up with the archive.",
    },
)
_PAUSE_SECONDS = 2


@dataclass
class Observed:
    """The run fills these in as far as it gets."""

    started_ms: int
    archive: ArchiveFiles | None = None
    follower: Follower | None = None
    shipper: Shipper | None = None

    def figures(self) -> dict[str, float | None]:
        """What this run has yet to learn stays in the file as the last run left it."""
        now, follower = now_ms(), self.follower
        found: dict[str, float | None] = {
            "up": int(follower is not None and follower.is_recording),
            "updated_timestamp_seconds": now / 1000,
        }
        spans, gaps = _times_of(self.archive) if self.archive else ([], [])
        last_ms = spans[-1][1] if spans else 0
        confirmed_ms = max(follower.confirmed_ms if follower else 0, last_ms)
        found["lag_seconds"] = max(now - (confirmed_ms or self.started_ms), 0) / 1000
        if spans:
            found |= data_age(last_ms, now) | {
                "last_success_timestamp_seconds": confirmed_ms / 1000,
                "oldest_timestamp_seconds": spans[0][0] / 1000,
                "gaps": len(gaps),
                "lost_gaps": sum(each.kind == "lost" for each in gaps),
                "last_gap_timestamp_seconds": gaps[-1].last_ms / 1000 if gaps else 0,
            }
        if (shipper := self.shipper) is not None:
            found["copy_up"] = int(shipper.is_working)
            found["copy_lag_seconds"] = (now - (shipper.reached_ms or self.started_ms)) / 1000
            if shipper.succeeded_ms is not None:
                found["copy_last_success_timestamp_seconds"] = shipper.succeeded_ms / 1000
        elif follower is not None:
            found |= {name: None for name in GAUGES.meanings if name.startswith("copy_")}
        return found


def _times_of(archive: ArchiveFiles) -> tuple[list[tuple[int, int]], list[Gap]]:
    segments, written = [*archive.segments], archive.written
    if segments and (last := segments[-1]).last_ms is None:
        extent = written[1] if written and written[0] == last.number else None
        segments[-1] = replace(last, last_ms=extent.last_ms, writes=extent.writes) if extent else last
    return spans_and_gaps(segments)


@contextmanager
def measured(path: Path | None, name: str) -> Iterator[Observed]:
    """A file that cannot be written is an error only at the start."""
    observed, done = Observed(now_ms()), threading.Event()
    if path is None:
        yield observed
        return

    def keep_writing() -> None:
        has_failed, is_last = False, False
        while not is_last:
            is_last = done.wait(_PAUSE_SECONDS)
            try:
                GAUGES.write(path, name, observed.figures())
                has_failed = False
            except OSError as error:
                if not has_failed:
                    notify(f"The metrics cannot be written: {error}")
                has_failed = True

    GAUGES.write(path, name, observed.figures())
    (thread := threading.Thread(target=keep_writing)).start()
    try:
        yield observed
    finally:
        done.set()
        thread.join()


def forget(path: Path, name: str) -> None:
    GAUGES.write(path, name, dict.fromkeys(GAUGES.meanings))
