"""Presents an archive as an AOF. An archive can have thousands of files, so each is read only on demand."""

import fcntl
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate

from rdbkit.aof.archive.batches import batches_before, batches_from
from rdbkit.aof.archive.index import (
    BY_HAND,
    FILE_NAME,
    READERS_NAME,
    Base,
    Segment,
    read_index,
    spans_and_gaps,
)
from rdbkit.aof.archive.layout import Layout
from rdbkit.aof.archive.segments import lag_in, load_segment, missing, reached, survey_segment, writes_in
from rdbkit.aof.log import Gap, Lag, Log, LogFile, Place
from rdbkit.aof.reader import Survey, survey
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import Fragment, InMemory
from rdbkit.errors import BadArgument, Damaged, OutOfRange
from rdbkit.io.encryption import Identity
from rdbkit.io.inputs import OnProgress
from rdbkit.io.open_writers import is_being_written
from rdbkit.io.stores import LocalStore, Store
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.stored.reading import StoredFile

COPY_LAG_SECONDS = 10  # A copy is at most this far behind, if its store keeps up.

_ALIVE_SECONDS = 2


class ArchiveFile(LogFile):
    segment: Segment


class SegmentFile(ArchiveFile):
    def __init__(self, segment: Segment, load: Callable[[Segment], Fragment], vocabulary: Vocabulary) -> None:
        self.segment, self.name, self.vocabulary, self._load = segment, segment.name, vocabulary, load
        self.has_preamble, self._facts, self._shown_name = False, None, ""
        self._open = load(segment) if segment.last_ms is None else None
        self.size = segment.size if self._open is None else self._open.size

    @property
    def source(self) -> Fragment:
        return self._open or self._load(self.segment)

    @property
    def shown_name(self) -> str:
        """A forked worker asks for this, and cannot reach a bucket."""
        return self._shown_name or self.source.name

    @cached_property
    def survey(self) -> Survey:
        self._shown_name = self.source.name
        found = survey_segment(self.source, self.segment, self.vocabulary)
        found.totals.forget_input()
        return found

    def as_closed(self) -> Segment:
        if self._open is None:
            return self.segment
        _, end, totals, _ = self.survey
        last_ms = reached(self._open, end, self.segment)[1]
        return replace(self.segment, last_ms=last_ms, size=end, writes=writes_in(totals))

    @property
    def lag_ms(self) -> int | None:
        return (
            self.segment.lag_ms if self._open is None else lag_in(self._open, self.survey.end, self.segment)
        )


class BaseFile(ArchiveFile):
    replaces_all = True

    def __init__(self, layout: Layout, segment: Segment, base: Base, held: ExitStack) -> None:
        self.segment, self.name, self.size = segment, layout.base(segment), base.rdb_bytes
        self.gap_cause = base.cause
        self.keys, self._layout, self._held = base.keys, layout, held
        self.has_preamble, self.vocabulary, self._facts = True, Vocabulary(), None
        self._source = InMemory(b"", layout.store.locate(self.name), origin=self.size)
        self._file = self._stored() if layout.is_copy else self._stored().trusted()  # Only a copy has parity.

    def preamble(self) -> Reader:
        """This closes the previous base's reader, which must have reached its end."""
        self._held.close()
        reader = self._reader(self._file, self._held)
        self._facts = reader.facts
        return reader

    @property
    def facts(self) -> Facts:
        """Until the whole base has been read, these are only what its first bytes say."""
        return self._facts if self._facts is not None and self._facts.size else self._opening_facts

    @cached_property
    def _opening_facts(self) -> Facts:
        """Mending would read all of the file, so it is the second choice."""
        with suppress(Damaged), ExitStack() as stack:
            return self._reader(self._stored().trusted(), stack).opening_facts()
        with ExitStack() as stack:
            return self._reader(self._file, stack).opening_facts()

    def checked_facts(self) -> Facts:
        return self._facts if self._facts is not None and self._facts.size else self._read_snapshot()

    @property
    def created_at_ms(self) -> int:
        return self.segment.first_ms

    @cached_property
    def survey(self) -> Survey:
        return survey(self._source, self.size, self.vocabulary)

    def _stored(self) -> StoredFile:
        return StoredFile(self._layout.store, self.name, self._layout.identities)

    def _reader(self, file: StoredFile, stack: ExitStack) -> Reader:
        try:
            return Reader(stack.enter_context(file.open()))
        except FileNotFoundError:
            raise missing(self._source.name) from None


class Archive(Log):
    """A window on an archive keeps the spans and gaps of the whole archive."""

    parts: Sequence[ArchiveFile]
    assumed_opening_ms = -1
    is_loadable = False

    def __init__(self, parts: Sequence[ArchiveFile], layout: Layout, whole: "Archive | None" = None) -> None:
        super().__init__(parts, layout.store.locate())
        self.layout, self.whole = layout, whole or self
        self.on_progress = whole.on_progress if whole else None
        self.allow_pruning: Callable[[], None] = whole.allow_pruning if whole else lambda: None

    @property
    def _segment_files(self) -> list[SegmentFile]:
        return [each for each in self.whole.parts if isinstance(each, SegmentFile)]

    @cached_property
    def _times(self) -> tuple[list[tuple[int, int]], list[Gap]]:
        return spans_and_gaps([each.as_closed() for each in self._segment_files])

    @property
    def spans(self) -> list[tuple[int, int]]:
        return self._times[0]

    @property
    def gaps(self) -> list[Gap]:
        return self._times[1]

    @property
    def lag_ms(self) -> int | None:
        lags = [each.lag_ms for each in self._segment_files if not each.segment.is_late]
        return None if None in lags else max(filter(None, lags), default=0)

    @property
    def is_followed(self) -> bool:
        """A follower keeps touching its open segment, and closes it as soon as it loses the server."""
        last = self.whole.parts[-1].segment
        if last.last_ms is not None:
            return False
        if self.layout.is_copy:
            return time.time() - self.spans[-1][1] / 1000 < COPY_LAG_SECONDS
        if not isinstance(store := self.layout.store, LocalStore):
            return False
        path = store.directory / self.layout.growing(last)
        with suppress(FileNotFoundError):
            return time.time() - path.stat().st_mtime < _ALIVE_SECONDS and is_being_written(path) is not False
        return True  # The segment was closed and compressed just now.

    @property
    def goes_on(self) -> bool:
        return self.parts[-1] is not self.whole.parts[-1]

    def may_lack_writes_by(self, moment_ms: int) -> bool:
        return moment_ms > self.spans[-1][1]

    def lag_at(self, place: Place, moment_ms: int) -> Lag | None:
        part = self.parts[index := self.part_at(moment_ms)]
        end = part.survey.end
        start = place.offset if place.part == index else end
        later = (each for each in batches_from(part.source, start, end) if each.time_ms > moment_ms)
        batch = next(later, None) or next(batches_before(part.source, end), None)
        if batch is None or batch.time_ms < moment_ms:
            return None  # No write came between the moment and the next one that the server confirmed.
        if batch.after_ms is not None and part.segment.is_late and not batch.has_commands:
            return None
        return Lag(Place(index, start), batch.after_ms, batch.time_ms)

    def part_at(self, moment_ms: int | None) -> int:
        if moment_ms is None:
            return len(self.parts) - 1
        return max(bisect_right(self.parts, moment_ms, key=lambda part: part.segment.first_ms) - 1, 1)

    def parts_between(self, since_ms: int | None, until_ms: int | None) -> range:
        # A segment can end in the same millisecond in which the next one begins.
        return range(0 if since_ms is None else self.part_at(since_ms - 1), self.part_at(until_ms) + 1)

    def window(self, first: int, last: int) -> "Archive":
        start = max(index for index in range(first + 1) if self.parts[index].replaces_all)
        later = self.parts[start + 1 : max(last, start + 1) + 1]
        needed = [each for each in later if not each.replaces_all or each.segment.starts_anew]
        return Archive([self.parts[start], *needed], self.layout, self.whole)

    def excerpt(self, first: int, last: int) -> "Archive":
        """This is a window without the segments before `first`. It can find times, but not be replayed."""
        base, *later = self.window(first, last).parts
        number = self.parts[first].segment.number
        return Archive(
            [base, *(each for each in later if each.segment.number >= number)], self.layout, self.whole
        )

    def producer_of(self, index: int) -> Target | None:
        facts = next(each for each in self.parts[index::-1] if each.replaces_all).facts
        return facts.own_target if facts else None

    def _opening_stamp_ms(self, index: int) -> int:
        return -1


@contextmanager
def open_archive(
    store: Store,
    vocabulary: Vocabulary,
    on_progress: OnProgress | None = None,
    identities: Sequence[Identity] = (),
) -> Iterator[Archive]:
    with ExitStack() as lock, ExitStack() as held:
        if isinstance(store, LocalStore):
            with suppress(OSError):  # A copy may lack the file, or its file system may lack locks.
                fcntl.flock(lock.enter_context(store.read(READERS_NAME)), fcntl.LOCK_SH)
        layout = Layout.of(store, index := read_index(store), identities)
        if layout.is_encrypted and not identities:
            raise BadArgument("the archive is encrypted", path=store.locate(), remedy="identity")
        if not (segments := index.segments):
            hint = "`aoftool follow` has yet to receive the server's snapshot."
            if any(map(FILE_NAME.fullmatch, store.list())):
                hint = f"It has files that no index lists yet, or whose index is lost. {BY_HAND}"
            raise OutOfRange("the archive is empty", path=store.locate(), hint=hint)
        starts = [0, *accumulate(each.size for each in segments)]

        @lru_cache(maxsize=1)
        def load(segment: Segment) -> Fragment:
            if on_progress is not None:
                on_progress(starts[segment.number - segments[0].number], starts[-1] or None)
            return load_segment(layout, segment)

        parts: list[ArchiveFile] = []
        for segment in segments:
            if segment.base:
                parts.append(BaseFile(layout, segment, segment.base, held))
            parts.append(SegmentFile(segment, load, vocabulary))
        archive = Archive(parts, layout)
        archive.allow_pruning = lock.close
        yield archive
