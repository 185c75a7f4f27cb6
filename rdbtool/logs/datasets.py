"""Replays an AOF into a temporary RDB, so that the tools can read it like any other dump."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from rdbkit.aof.log import Log, Place
from rdbkit.aof.vocabulary import UnknownCommand
from rdbkit.io.inputs import Input
from rdbkit.rdb.read.facts import Rendering
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import TARGETS
from rdbkit.scratch import scratch_file
from rdbtool.common.notices import notify
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch
from rdbtool.logs.times import place_after

if TYPE_CHECKING:  # Importing the server's core takes longer than scanning most AOFs.
    from rdbtool.logs.replay.result import Replayed


class ReplayedLog(Reader):
    log: Log
    stop: Place  # The commands before this place were replayed.
    commands: int


@contextmanager
def replayed(log: Log, until_ms: int | None = None, settings: Settings | None = None) -> Iterator[Reader]:
    log = log.window(last := log.part_at(until_ms), last)
    stretch = Stretch(log, log.end if until_ms is None else place_after(log, until_ms))
    with replayed_to(stretch, settings or Settings()) as reader:
        yield reader


@contextmanager
def replayed_to(stretch: Stretch, settings: Settings) -> Iterator[ReplayedLog]:
    from rdbtool.logs.replay.run import replayed_stretch

    with ExitStack() as stack:
        try:
            with replayed_stretch(stretch, settings) as result:
                for message in result.warnings():
                    notify(message)
                reader = stack.enter_context(dataset_of(result))
        except UnknownCommand as error:
            error.remedy = "renamed_command" if error.remedy == "unknown_command" else error.remedy
            raise
        del result
        yield reader


@contextmanager
def dataset_of(result: "Replayed[Any]") -> Iterator[ReplayedLog]:
    from rdbtool.logs.targets import LogObstacles

    log, stop = result.log, result.stretch.stop
    with scratch_file(result.settings.scratch) as file:
        target = TARGETS[result.write_rdb(file.write, result.time_ms, allows_loss=True).target.name]
        file.seek(-8, io.SEEK_END)
        file.write(bytes(8))  # The checksum is zeroed, since it proves nothing about the AOF.
        file.seek(0)
        producer = log.base_facts.producer if log.base_facts else None
        reader = ReplayedLog(
            Input(file, log.name), rendering=Rendering("aof", target, producer, LogObstacles(log, stop))
        )
        reader.log, reader.stop, reader.facts.uncarried = log, stop, result.ledger
        reader.commands = result.commands
        del result
        yield reader
