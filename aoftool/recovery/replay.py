"""Replays an AOF up to a place, leaving out the commands that the user names."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from aoftool.recovery.selection import select
from rdbkit.aof.log import Log
from rdbtool.logs.datasets import begin_replay

if TYPE_CHECKING:
    from server.dataset import Replay


class Recovered(NamedTuple):
    replay: "Replay"
    stopped_at: str | None  # This is None at the end of the AOF.
    skipped: list[str]
    warnings: list[str]


def recover(
    log: Log, *, until_ms: int | None, before: str | None, skips: Sequence[str], script_ms: int | None = None
) -> Recovered:
    selection = select(log, until_ms=until_ms, before=before, skips=skips)
    replay, warnings = begin_replay(selection.log), selection.warnings
    replay.script_seconds = replay.script_seconds if script_ms is None else script_ms / 1000
    for unit in selection.skipped:
        replay.run_to(unit.start)
        replay.pass_over(unit.end)
    replay.run_to(selection.stop)
    if damaged := selection.log.first_damage():
        warnings.append(f"The AOF is damaged past the place that was replayed: {damaged[1]}")
    return Recovered(replay, selection.stopped_at, selection.skipped_positions, warnings)
