"""Replays an AOF up to a place, leaving out the commands that the user names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from aoftool.recovery.selection import select
from rdbkit.aof.log import Log
from rdbtool.logs.replay.settings import Settings
from rdbtool.sources.logs import JoinedShards

if TYPE_CHECKING:
    from rdbtool.logs.replay.result import Replayed


@contextmanager
def recovered(
    log: Log,
    settings: Settings,
    *,
    until_ms: int | None = None,
    before: str | None = None,
    skips: Sequence[str] = (),
) -> Iterator[tuple["Replayed[None]", list[str]]]:
    """Also yields warnings about the choice of commands."""
    from rdbtool.logs.replay.run import replayed_stretch

    selection = select(log, until_ms=until_ms, before=before, skips=skips)
    with replayed_stretch(selection, settings) as result:
        if isinstance(log, JoinedShards):
            result.ledger.add(log.uncarried.losses)
            result.commands, result.time_ms, result.time_is_exact = log.command_count, log.moment_ms, True
        warnings = list(selection.warnings)
        if damaged := selection.log.first_damage():
            warnings.append(f"The AOF is damaged past the place that was replayed: {damaged[1]}")
        yield result, warnings
