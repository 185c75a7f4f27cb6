"""Makes and checks bases. This needs memory for every key, so it runs in a separate process."""

import os
import tempfile
from pathlib import Path

from aoftool.follow.archive_files import write_base
from rdbkit.aof.archive.index import Base
from rdbkit.aof.archive.reading import open_archive
from rdbkit.aof.vocabulary import UnknownCommand, Vocabulary
from rdbkit.io.inputs import Input, open_input
from rdbkit.io.stores import Store
from rdbkit.rdb.losses import WouldLose
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbtool.logs.datasets import begin_replay, write_dataset

_NICENESS = 10  # Recording the stream has priority.


def compact(directory: Path, number: int, vocabulary: Vocabulary) -> Base:
    """Makes the base for the segment with this number."""
    os.nice(_NICENESS)
    with open_archive(directory, vocabulary) as archive, tempfile.TemporaryFile(dir=directory) as file:
        last = max(index for index, part in enumerate(archive.parts) if part.segment.number < number)
        replay = begin_replay(archive.window(last, last))
        try:
            replay.run_to(replay.log.end)
        except UnknownCommand as error:
            error.remedy = "resync"
            raise
        if replay.ledger.losses:
            raise WouldLose("A replay", replay.ledger.losses)
        replay.time_ms = archive.parts[last + 1].segment.first_ms
        write_dataset(replay, file)
        file.seek(0)
        stored = write_base(Reader(Input(file, "the new base")), archive.store, number)
    return Base(stored.facts.size, stored.keys or 0, source=None, cause=None)


def check_base(store: Store, name: str) -> None:
    os.nice(_NICENESS)
    with store.read(name) as file, open_input(file, name=store.locate(name)) as source:
        check_for_keeping(Reader(source))
