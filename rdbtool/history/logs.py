"""Finds the versions of a key in an AOF or an archive."""

import tempfile
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.log import Log, Place
from rdbtool.common.notices import notify
from rdbtool.history.lineage import earlier_names
from rdbtool.history.recorder import Recorder
from rdbtool.history.spool import VersionSpool
from rdbtool.history.versions import History, Query
from rdbtool.history.walk import Walk
from rdbtool.logs.replay.run import replayed_by
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch
from rdbtool.logs.times import required_span, time_span
from server.dataset import Replay


class _InShare(NamedTuple):
    spool: VersionSpool
    has_existed: bool


def history_in_log(whole: Log, query: Query, settings: Settings, scratch: Path) -> History:
    """The commands after the period are read too, since a later rename makes earlier versions the key's."""
    if query.has_period:
        required_span(whole)
    log = whole.window(whole.parts_between(query.since_ms, None).start, len(whole.parts) - 1)
    stop, damage = log.first_damage() or (log.end, None)
    span = time_span(log)
    # Nothing shows that a deadline still stood after damage, or after the end of an archive.
    known_until_ms = settings.clock_ms if log.is_loadable or span is None else span.last_ms
    task = partial(_walk_share, query, stop, None if damage else known_until_ms, scratch)
    settings = replace(settings, selection=query.selection, watched=(query.key,))
    with replayed_by(task, Stretch(log, stop), settings, keeps_keys=False) as result:
        for message in result.warnings():
            notify(message)
    # The key and all of its earlier names are in one share, so the other shares have no versions.
    versions = chain.from_iterable(each.spool for each in result.values)
    first = log.parts[0] if log.parts else None
    is_snapshot = first is not None and (first.has_preamble or first.is_snapshot)
    return History(
        "aof" if log.is_loadable else "archive",
        versions,
        any(each.has_existed for each in result.values),
        (first.created_at_ms if first else None) or (span.first_ms if span else None),
        is_snapshot,
        [gap for gap in log.gaps if query.overlaps(gap.first_ms, gap.last_ms)],
        damage,
        None if log.is_loadable else known_until_ms,
    )


def _walk_share(
    query: Query, stop: Place, known_until_ms: int | None, scratch: Path, replay: Replay
) -> _InShare:
    with (spool := VersionSpool(Path(tempfile.mkdtemp(dir=scratch), "versions"))).writing():
        recorder = Recorder(replay, query, earlier_names(replay.log, query.key, stop), spool)
        (walk := Walk(replay, query, recorder)).run_to(stop)
        replay.run_to(stop)
        if known_until_ms is not None:
            walk.expire_by(known_until_ms)
    return _InShare(spool, recorder.has_existed)
