"""Repairs the dump beside a data directory's AOF, if it is damaged."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aoftool.repair.logs import Located, RepairedLog, Report, repaired_log
from aoftool.repair.publish import replace_in_place, set_times, write_into
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import Damaged, Error, Unsupported
from rdbkit.io.inputs import OnProgress, open_input
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbtool.sources.directories import DataDirectory


@contextmanager
def repaired_dump_beside(
    directory: DataDirectory, report: Report, on_progress: OnProgress | None
) -> Iterator[RepairedLog | None]:
    """Adds what was done to the AOF's `report`. Yields None if no dump needs a repair."""
    path = directory.contents.dump
    if path is None or path == directory.file_to_repair or not _is_damaged(path, on_progress):
        yield None
        return
    with repaired_log(Located(path, None), Vocabulary(), on_progress) as repaired:
        own = repaired.report
        # No data is lost with a dump that a server would ignore.
        report.count(own.outcome, 0 if _is_superseded(directory) else own.lost_bytes)
        report.dump = own.base
        report.damage += own.damage
        yield repaired


def _is_damaged(path: Path, on_progress: OnProgress | None) -> bool:
    try:
        with suppress(Unsupported), open_input(path, on_progress=on_progress) as source:
            check_for_keeping(Reader(source))
    except Damaged:
        return True
    return False


def _is_superseded(directory: DataDirectory) -> bool:
    with suppress(Error):
        return directory.verdict.current == directory.contents.log
    return False


def publish_dump(dump: RepairedLog, output: Path | None) -> list[Path]:
    """Writes the dump into `output`, or in place. Returns the files that keep what was removed."""
    if output is not None:
        write_into(dump, output)
        return []
    original, kept = dump.located.path.stat(), replace_in_place(dump)
    set_times(dump.located.path, original)
    return kept
