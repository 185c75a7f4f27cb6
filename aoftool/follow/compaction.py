"""Makes and checks bases. Each job runs in a process of its own, so that it cannot hold up the recording."""

import os
import tempfile
from pathlib import Path

from aoftool.follow.archive_files import write_base
from rdbkit.aof.archive.index import Base
from rdbkit.aof.archive.reading import open_archive
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import Damaged
from rdbkit.io.inputs import Input, open_input
from rdbkit.io.stores import LocalStore, Store, sha256_of
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbkit.stored.writing import Packing
from rdbtool.logs.replay.run import replayed_stretch
from rdbtool.logs.replay.settings import Settings
from rdbtool.logs.stretch import Stretch

_NICENESS = 10  # Recording the stream has priority.


def compact(directory: Path, number: int, vocabulary: Vocabulary, max_memory: int) -> Base:
    """Makes the base for the segment with this number."""
    os.nice(_NICENESS)
    with (
        open_archive(LocalStore(directory), vocabulary) as archive,
        tempfile.TemporaryFile(dir=directory) as file,
    ):
        last = max(index for index, part in enumerate(archive.parts) if part.segment.number < number)
        window = archive.window(last, last)
        with replayed_stretch(Stretch(window, window.end), Settings(max_memory, scratch=directory)) as result:
            result.write_rdb(file.write, archive.parts[last + 1].segment.first_ms)
        file.seek(0)
        reader = Reader(Input(file, "the new base"))
        return write_base(reader, archive.layout.store, number, Packing(), _checker()).base


def _checker() -> Checker:
    """Repeated keys were ruled out when the base was made, and its checksum shows that it is unchanged."""
    return Checker(allows_flaws=True, checks_keys=False)


def check_base(store: Store, name: str, sha256: str | None) -> None:
    """A base that has a hash was checked as it was written."""
    os.nice(_NICENESS)
    if sha256 is not None:
        if sha256_of(store, name) != sha256:
            raise Damaged("the base is not the file that was written", path=store.locate(name))
        return
    with store.read(name) as file, open_input(file, name=store.locate(name)) as source:
        check_for_keeping(Reader(source), _checker())
