"""Replays an AOF into a temporary RDB, so that the tools can read it like any other dump."""

import gc
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from rdbkit.aof.log import Log, Place
from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.io.inputs import Input
from rdbkit.rdb.read.compatibility import newer_version_note
from rdbkit.rdb.read.facts import Rendering
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import LOSSLESS, TARGETS, Target
from rdbkit.text import counted
from rdbtool.common.notices import inform, notify
from rdbtool.common.units import now_ms
from rdbtool.logs.times import place_after

if TYPE_CHECKING:  # Importing the server's core takes longer than scanning most AOFs.
    from server.dataset import Replay

# All replays of a run use one moment, so that what depends on the clock comes out the same in each.
_started_ms = cache(now_ms)


class ReplayedLog(Reader):
    log: Log
    stop: Place  # The commands before this place were replayed.


@contextmanager
def replayed(log: Log, until_ms: int | None = None) -> Iterator[Reader]:
    log = log.window(last := log.part_at(until_ms), last)
    replay, stop = begin_replay(log), log.end if until_ms is None else place_after(log, until_ms)
    try:
        replay.run_to(stop)
    except UnknownCommand as error:
        error.remedy = error.remedy and "renamed_command"
        raise
    for message in replay_warnings(replay):
        notify(message)
    with dataset_of(replay, stop=stop) as reader:
        replay.release()
        yield reader


def begin_replay(log: Log) -> "Replay":
    from server.dataset import Replay

    if log.base_facts is not None and log.base_facts.is_newer:
        inform(newer_version_note(log.base_facts))
    gc.set_threshold(5000, 1 << 30, 1 << 30)  # A full collection would walk every key, and find nothing.
    return Replay(log, now_ms=_started_ms())


def replay_warnings(replay: "Replay") -> Iterator[str]:
    log = replay.log
    for place, _, _, message in replay.failures[:1]:
        failed, position = counted(replay.failure_count, "command"), log.position(place)
        yield f"{failed} failed and changed nothing, as in a server; the first, at {position}: {message}"
    for index in range(len(log.parts)):
        if stray := log.misplaced_multi_or_exec(index):
            position = log.position(Place(index, stray[0]))
            yield f"The {stray[1].name.decode()} at {position} is out of turn: a transaction is not whole."


@contextmanager
def dataset_of(
    replay: "Replay", *, lossless: bool = False, directory: Path | None = None, stop: Place | None = None
) -> Iterator[Reader]:
    """Unless `lossless` is set, the RDB has only the bookkeeping that the AOF's own server would keep."""
    from rdbtool.logs.targets import LogObstacles

    log = replay.log
    with tempfile.TemporaryFile(dir=directory) as file:
        target = write_dataset(replay, file, lossless=lossless)
        file.seek(-8, io.SEEK_END)
        file.write(bytes(8))  # The checksum is zeroed, since it proves nothing about the AOF.
        file.seek(0)
        target, producer = TARGETS[target.name], log.base_facts.producer if log.base_facts else None
        rendering = Rendering("aof", target, producer, LogObstacles(log, stop))
        reader = ReplayedLog(Input(file, log.name), rendering=rendering)
        reader.log, reader.stop, reader.facts.uncarried = log, stop or log.end, replay.ledger
        yield reader


def write_dataset(replay: "Replay", file: BinaryIO, *, lossless: bool = False) -> Target:
    from rdbtool.logs.targets import likely_producers

    with_path_hashes = TARGETS["valkey-9.2"]
    targets = [LOSSLESS, with_path_hashes] if lossless else [*likely_producers(replay.log), LOSSLESS]
    return replay.write_rdb(file, targets, replay.time_ms)
