"""Changes an archive's files in a safe order: data first, then the index, and deletions last."""

import fcntl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.archive.index import (
    FILE_NAME,
    READERS_NAME,
    Base,
    Segment,
    base_name,
    encode_index,
    read_index,
)
from rdbkit.aof.archive.segments import lag_in, load_segment, reached, survey_segment, writes_in
from rdbkit.aof.locate import INDEX_NAME
from rdbkit.aof.reader import survey
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.aof.writer import cut_tail
from rdbkit.client.sync import Position
from rdbkit.errors import Damaged, Refused
from rdbkit.io.durable import make_directory
from rdbkit.io.locks import is_lock_file
from rdbkit.io.stores import LocalStore, Store
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.checked_copy import CheckedCopy, checked_copy
from rdbkit.rdb.read.reader import Reader
from rdbkit.stored.writing import Packing, new_file
from rdbtool.common.notices import notify


class Resumption(NamedTuple):
    position: Position
    db: int


class ArchiveFiles:
    """Several threads use this object, so `segments` is replaced and never changed in place."""

    def __init__(self, store: LocalStore) -> None:
        self.store, self.segments = store, read_index(store)
        self.directory = store.directory  # The open segment and the readers' lock need local files.
        self.needs_new_base = False  # Damage keeps us from making a base, so the server must send one.
        # This says why we cannot make a base from sound segments. The server should then send one.
        self.wish_for_base: str | None = None
        self._lock = threading.Lock()

    def _change(self, edit: Callable[[list[Segment]], list[Segment]]) -> None:
        with self._lock:
            _write_index(self.store, segments := edit(self.segments))
            self.segments = segments

    def add_segment(self, segment: Segment) -> None:
        self._change(lambda old: [*old, segment])

    def close_segment(self, *, last_ms: int, size: int, writes: int, lag_ms: int | None) -> None:
        self._change(
            lambda old: [
                *old[:-1],
                replace(old[-1], last_ms=last_ms, size=size, writes=writes, lag_ms=lag_ms),
            ]
        )

    def mark_divergence(self, moment_ms: int) -> None:
        """Does not move an earlier mark."""
        earliest_ms = min(moment_ms, self.segments[-1].diverged_ms or moment_ms)
        if earliest_ms != self.segments[-1].diverged_ms:
            self._change(lambda old: [*old[:-1], replace(old[-1], diverged_ms=earliest_ms)])

    def add_base(self, number: int, base: Base) -> None:
        self._change(
            lambda old: [replace(each, base=base) if each.number == number else each for each in old]
        )

    def prune_before(self, number: int) -> bool:
        """Returns False, and prunes nothing, while another process is reading the archive."""
        with (self.directory / READERS_NAME).open("ab") as readers:
            try:
                fcntl.flock(readers, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self._change(lambda old: [each for each in old if each.number >= number])
        numbered = filter(None, map(FILE_NAME.fullmatch, self.store.list()))
        self.store.delete(*(found[0] for found in numbered if int(found[1]) < number))
        return True

    def recover(self) -> Resumption | None:
        """Closes the segment that a crash left open, and removes the files that the index does not list."""
        self._remove_unlisted()
        if not self.segments:
            return None
        last = self.segments[-1]
        try:
            source = load_segment(self.store, last)
        except Damaged as error:
            notify(f"{error}, so a new base is needed.")
            self.close_segment(
                last_ms=last.last_ms or last.first_ms, size=last.size, writes=last.writes, lag_ms=last.lag_ms
            )
            return None
        _, end, totals, damage = survey_segment(source, last, Vocabulary())
        if damage is not None and last.last_ms is not None:
            notify(f"{damage}, so a new base is needed.")
            return None
        offset, last_ms = reached(source, end, last)
        if last.last_ms is None:
            aside = self.directory / f"{last.name}.damaged"
            cut_tail(self.directory / last.name, end, source, aside if damage else None, keeps_all=True)
            if damage is not None:
                notify(f"{damage}. The segment is cut there, and a full copy is kept as {aside.name}.")
                totals = survey(source, 0, Vocabulary(), size=end).totals
            self.close_segment(
                last_ms=last_ms, size=end, writes=writes_in(totals), lag_ms=lag_in(source, end, last)
            )
        return Resumption(Position(last.replication_id, offset), totals.db if totals.commands else last.db)

    def _remove_unlisted(self) -> None:
        listed = {name for each in self.segments for name in (each.name, f"{each.name}.lz4")}
        listed |= {each.base_name for each in self.segments if each.base}
        unlisted = (name for name in self.store.list() if name not in listed)
        self.store.delete(*(name for name in unlisted if _is_draft(name) or FILE_NAME.fullmatch(name)))


def write_base(reader: Reader, store: Store, number: int, checker: Checker | None = None) -> CheckedCopy:
    with new_file(store, base_name(number), Packing(), replace=True) as file:
        return checked_copy(reader, file.write, checker)


@contextmanager
def open_archive_files(directory: Path) -> Iterator[ArchiveFiles]:
    make_directory(directory)
    store = LocalStore(directory)
    with store.lock(
        INDEX_NAME, "another follower is writing to this archive", "Stop it, or name another directory."
    ):
        if store.size(INDEX_NAME) is None:
            others = (name for name in store.list() if not (_is_draft(name) or is_lock_file(Path(name))))
            if any(name != "lost+found" for name in others):
                cause = "the directory is neither empty nor an archive"
                raise Refused(cause, path=store.locate(), hint="Name a new directory.")
            _write_index(store, [])
        (directory / READERS_NAME).touch()
        yield ArchiveFiles(store)


def _is_draft(name: str) -> bool:
    label = name[1:].rsplit(".", 2)[0]
    return Path(name).match(".*.*.tmp") and (label == INDEX_NAME or bool(FILE_NAME.fullmatch(label)))


def _write_index(store: Store, segments: list[Segment]) -> None:
    with store.publish(INDEX_NAME, replace=True) as file:
        file.write(encode_index(segments))
