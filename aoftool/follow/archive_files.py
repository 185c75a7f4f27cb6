"""Changes an archive's files in a safe order: data first, then the index, and deletions last."""

import fcntl
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.archive.clusters import SHARD_FOLDER
from rdbkit.aof.archive.index import (
    BY_HAND,
    FILE_NAME,
    READERS_NAME,
    Base,
    Index,
    Segment,
    base_name,
    read_index,
    unlisted_history,
)
from rdbkit.aof.archive.layout import Extent, Layout
from rdbkit.aof.archive.pieces import Piece, has_piece_after, pieces_in
from rdbkit.aof.archive.segments import lag_in, load_segment, missing, reached, survey_segment, writes_in
from rdbkit.aof.locate import INDEX_NAME, SHARDS_NAME
from rdbkit.aof.reader import survey
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.aof.writer import cut_tail
from rdbkit.client.sync import Position
from rdbkit.errors import Damaged, Refused
from rdbkit.io.durable import make_directory
from rdbkit.io.inputs import Input
from rdbkit.io.locks import is_lock_file
from rdbkit.io.stores import LocalStore, Store
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.checked_copy import checked_copy
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.stored.writing import Packing, new_file
from rdbtool.common.notices import notify
from rdbtool.live.disk_syncs import LastCopy

ANOTHER_FOLLOWER = "another follower is writing to this archive", "Stop it, or name another place."


class Resumption(NamedTuple):
    position: Position
    db: int


class StoredBase(NamedTuple):
    base: Base
    facts: Facts
    is_readable: bool


class ArchiveFiles:
    """Several threads use this object, so `segments` is replaced and never changed in place."""

    def __init__(self, store: LocalStore, segments: list[Segment], recipients: Sequence[str]) -> None:
        self.store, self.segments, self.packing = store, segments, Packing(recipients=tuple(recipients))
        self.layout = Layout(store, is_encrypted=bool(recipients))
        self.written: tuple[int, Extent] | None = (
            None  # The file of the segment with this number has this much.
        )
        self.directory = store.directory  # The open segment and the readers' lock need local files.
        self.needs_new_base = False  # Damage keeps us from making a base, so the server must send one.
        # This says why we cannot make a base from sound segments. The server should then send one.
        self.wish_for_base: str | None = None
        self.wishes_for_side_base = False  # The server should send one while the stream goes on.
        self._lock = threading.Lock()

    def last_copy(self) -> LastCopy:
        bases = [each.base for each in self.segments if each.base]
        sent = next((each for each in reversed(bases) if each.source or each.sync), Base(0, 0, None, None))
        return LastCopy(sent.sync, sent.created_at_ms, bases[-1].keys if bases else None)

    def _change(self, edit: Callable[[list[Segment]], list[Segment]]) -> None:
        with self._lock:
            _write_index(self.store, Index(segments := edit(self.segments), [*self.packing.recipients]))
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
        self._keep_unlisted_history()
        self._remove_unlisted()
        if not self.segments:
            return None
        last = self.segments[-1]
        try:
            return self._recover_pieces(last) if self.layout.is_encrypted else self._recover_batches(last)
        except Damaged as error:
            notify(f"{error}, so a new base is needed.")
            self.close_segment(
                last_ms=last.last_ms or last.first_ms, size=last.size, writes=last.writes, lag_ms=last.lag_ms
            )
            return None

    def _recover_pieces(self, last: Segment) -> Resumption | None:
        if self.store.size(name := self.layout.growing(last)) is None:
            raise missing(self.store.locate(name))
        with (self.directory / name).open("rb") as file:
            source, reached_piece, end = Input(file, self.store.locate(name)), None, 0
            for reached_piece, _, end in pieces_in(source):  # noqa: B007
                pass
            piece = reached_piece or Piece(0, 0, 0, last.first_ms, 0, last.db, last.offset, 0, 0, 0)
            if last.last_ms is None:
                aside = self.directory / f"{name}.damaged" if has_piece_after(source, end) else None
                self.store.delete(self.layout.closed(last))  # It can have more than the pieces that are left.
                cut_tail(self.directory / name, end, source, aside, keeps_all=True)
                if aside is not None:
                    notify(
                        f"{source.name} is damaged. It is cut there, and a full copy is kept as {aside.name}."
                    )
                self.close_segment(
                    last_ms=piece.last_ms, size=piece.size, writes=piece.writes, lag_ms=piece.lag_ms
                )
            elif piece.size != last.size:
                raise Damaged("the segment is damaged", path=source.name, offset=end)
        return Resumption(Position(last.replication_id, piece.offset), piece.db)

    def _recover_batches(self, last: Segment) -> Resumption | None:
        source = load_segment(self.layout, last)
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

    def _keep_unlisted_history(self) -> None:
        if names := unlisted_history(self.store, self.segments):
            aside = Path(tempfile.mkdtemp(prefix="unlisted-", dir=self.directory))
            for name in names:
                (self.directory / name).rename(aside / name)
            notify(f"{INDEX_NAME} does not list the newest files, so they are moved to {aside}. {BY_HAND}")

    def _remove_unlisted(self) -> None:
        layout = self.layout
        listed = {name(each) for each in self.segments for name in (layout.growing, layout.closed)}
        listed |= {layout.base(each) for each in self.segments if each.base}
        unlisted = (name for name in self.store.list() if name not in listed)
        self.store.delete(*(name for name in unlisted if is_draft(name) or FILE_NAME.fullmatch(name)))


def write_base(
    reader: Reader, store: Store, number: int, packing: Packing, checker: Checker | None = None
) -> StoredBase:
    name = base_name(number, is_encrypted=bool(packing.recipients))
    with new_file(store, name, packing, replace=True) as file:
        keys, _, facts = checked_copy(reader, file.write, checker)
    return StoredBase(Base(facts.size, keys or 0, None, None, sha256=file.sha256), facts, keys is not None)


@contextmanager
def open_archive_files(directory: Path, recipients: Sequence[str] = ()) -> Iterator[ArchiveFiles]:
    make_directory(directory)
    store = LocalStore(directory)
    with store.lock(INDEX_NAME, *ANOTHER_FOLLOWER):
        if store.size(INDEX_NAME) is None:
            require_empty(store)
            _write_index(store, Index([], [*recipients]))
        if (index := read_index(store)).is_copy:
            raise is_a_copy(store)
        require_same_secrecy(store, bool(index.recipients), bool(recipients))
        (directory / READERS_NAME).touch()
        yield ArchiveFiles(store, index.segments, recipients)


def is_a_copy(store: Store) -> Refused:
    hint = "Follow into a new directory. The history in this one goes on if it is named as the copy."
    return Refused("this is the copy of an archive", path=store.locate(), hint=hint)


def require_empty(store: Store, *, has_shards: bool = False) -> None:
    others = (name for name in store.list() if not (is_draft(name) or is_lock_file(Path(name))))
    if has_shards:
        others = (name for name in others if not (SHARD_FOLDER.fullmatch(name) or name == SHARDS_NAME))
    if any(name != "lost+found" for name in others):
        what = "directory" if store.is_local else "prefix"
        cause = f"the {what} is neither empty nor an archive of this kind"
        raise Refused(cause, path=store.locate(), hint=f"Name a new {what}.")


def require_same_secrecy(store: Store, was_encrypted: bool, is_encrypted: bool) -> None:
    if was_encrypted and not is_encrypted:
        raise Refused(
            "the archive is encrypted, and takes no clear data", path=store.locate(), remedy="encrypt"
        )
    if is_encrypted and not was_encrypted:
        hint = "Name a new place for the encrypted one. This one stays readable."
        raise Refused("the archive is not encrypted, and cannot become so", path=store.locate(), hint=hint)


def is_draft(name: str) -> bool:
    label = name[1:].rsplit(".", 2)[0]
    return Path(name).match(".*.*.tmp") and (
        label in (INDEX_NAME, SHARDS_NAME) or bool(FILE_NAME.match(label))
    )


def _write_index(store: Store, index: Index) -> None:
    with store.publish(INDEX_NAME, replace=True) as file:
        file.write(index.as_json())
