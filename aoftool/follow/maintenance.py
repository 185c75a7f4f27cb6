"""Compresses closed segments, makes bases, and prunes the archive, while the stream is recorded."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from aoftool.follow.archive_files import ArchiveFiles
from aoftool.follow.compaction import check_base, compact
from aoftool.follow.segment_writer import SegmentWriter
from rdbkit.aof.archive.index import Segment
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import Damaged, Error, Unsupported
from rdbkit.io.lz4_writer import Lz4File
from rdbkit.io.stores import Store
from rdbkit.text import counted
from rdbtool.common.notices import notify
from rdbtool.common.units import HOUR, moment_text, now_ms
from rdbtool.common.workers import in_processes
from rdbtool.logs.replay.settings import USUAL_MAX_MEMORY

_PAUSE_SECONDS = 0.2
_RETRY_SECONDS = 600
_BLOCK_BYTES = 1 << 20
_LEAST_LOG_BYTES = 1 << 30
_LOG_TO_BASE = 4
_SEGMENTS_WITH_PIECES = 4  # After a failover, the pieces of the last segments show where the streams part.
_MAKING_A_BASE = "Making a base, without which nothing later can be pruned,"


@dataclass(frozen=True)
class Schedule:
    segment_bytes: int
    base_every_ms: int  # 0 means never.
    retain_ms: int | None
    max_memory: int = USUAL_MAX_MEMORY

    def is_full(self, writer: SegmentWriter, now_ms: int) -> bool:
        """A base can only be made where a segment begins. Even an idle one ends, to keep its chunks few."""
        assert writer.segment is not None
        longest_ms = min(self.base_every_ms or HOUR, HOUR) if writer.writes else HOUR
        is_long = writer.size >= self.segment_bytes and writer.last_ms > writer.segment.first_ms
        return is_long or now_ms - writer.segment.first_ms >= longest_ms

    def due_base(self, segments: Sequence[Segment]) -> Segment | None:
        """Returns the newest segment if it needs a base, because the last base is old or far behind."""
        start = next((at for at in reversed(range(len(segments))) if segments[at].base), None)
        if start is None or not self.base_every_ms or segments[-1].is_late:
            return None
        first, since = segments[start], segments[start:-1]
        assert first.base is not None
        is_long = sum(each.size for each in since) > max(
            _LOG_TO_BASE * first.base.rdb_bytes, _LEAST_LOG_BYTES
        )
        is_old = segments[-1].first_ms - first.first_ms >= self.base_every_ms
        return segments[-1] if (is_long or is_old) and any(each.writes for each in since) else None

    def first_needed(self, segments: Sequence[Segment], now_ms: int) -> Segment | None:
        """Keeps a base even from before a gap. After a long outage, old history may be all that is left."""
        if self.retain_ms is None:
            return None
        old = (each for each in reversed(segments) if each.base and each.first_ms <= now_ms - self.retain_ms)
        return next(old, None)


def _compress(store: Store, name: str) -> None:
    if store.size(name) is not None:
        with (
            store.read(name) as source,
            store.publish(f"{name}.lz4", replace=True) as file,
            Lz4File(file) as compressed,
        ):
            shutil.copyfileobj(source, compressed, _BLOCK_BYTES)
        store.delete(name)


class _Stopping(Exception):
    pass


class _Maintenance:
    def __init__(
        self, archive: ArchiveFiles, schedule: Schedule, vocabulary: Vocabulary, tell: Callable[[str], None]
    ):
        self._archive, self._schedule, self._vocabulary, self._tell = archive, schedule, vocabulary, tell
        self.stopping = threading.Event()
        self._compressed_before = self._checked = 0
        self._retry_at: dict[str, float] = {}

    def run(self) -> None:
        with suppress(_Stopping):
            while not self.stopping.wait(_PAUSE_SECONDS):
                self._attempt("Pruning", self._prune)
                self._attempt("Compressing", self._compress)
                self._attempt(_MAKING_A_BASE, self._make_base)

    def _attempt(self, what: str, chore: Callable[[], None]) -> None:
        if self.stopping.is_set():
            raise _Stopping
        if time.monotonic() >= self._retry_at.get(what, 0):
            try:
                chore()
            except (Error, OSError, MemoryError) as error:
                self._retry_at[what] = time.monotonic() + _RETRY_SECONDS
                notify(
                    f"{what} failed, and is tried again in ten minutes: {error}",
                    getattr(error, "remedy", None),
                )

    def _compress(self) -> None:
        segments, layout = self._archive.segments, self._archive.layout
        for segment in segments[:-_SEGMENTS_WITH_PIECES] if layout.is_encrypted else segments:
            if segment.last_ms is None or self.stopping.is_set():
                return
            if segment.number < self._compressed_before:
                continue
            if not layout.is_encrypted:
                _compress(layout.store, segment.name)
            elif (
                layout.store.size(layout.closed(segment))
                and layout.store.size(layout.growing(segment)) is not None
            ):
                layout.store.delete(layout.growing(segment))
            self._compressed_before = segment.number + 1

    def _make_base(self) -> None:
        if not self._archive.wish_for_base and (segment := self._schedule.due_base(self._archive.segments)):
            if self._archive.layout.is_encrypted:  # The follower has no private key to replay it with.
                self._archive.wishes_for_side_base = True
                self._wait_for_server()
                return
            job = partial(
                compact, self._archive.directory, segment.number, self._vocabulary, self._schedule.max_memory
            )
            try:
                (base,) = in_processes([job], partial(self._attempt, "Compressing", self._compress))
            except Damaged:
                self._archive.needs_new_base = True
                raise
            except Unsupported as error:
                self._archive.wish_for_base = f"no base could be made from the segments, since {error.cause}"
                self._wait_for_server()
                return
            self._archive.add_base(segment.number, base)
            self._tell(f"Made a base of {counted(base.keys, 'key')}, for {moment_text(segment.first_ms)}.")

    def _wait_for_server(self) -> None:
        self._retry_at[_MAKING_A_BASE] = time.monotonic() + min(
            _RETRY_SECONDS, self._schedule.base_every_ms / 1000
        )

    def _prune(self) -> None:
        segments = self._archive.segments
        if (first := self._schedule.first_needed(segments, now_ms())) is None or first == segments[0]:
            return
        assert first.base is not None
        job = partial(check_base, self._archive.store, self._archive.layout.base(first), first.base.sha256)
        # Once the earlier bases are pruned, nothing could replace this one.
        if self._checked != first.number:
            in_processes([job], partial(self._attempt, "Compressing", self._compress))
            self._checked = first.number
        if self._archive.prune_before(first.number):
            self._tell(f"Pruned all before {moment_text(first.first_ms)}.")


@contextmanager
def maintained(
    archive: ArchiveFiles, schedule: Schedule, vocabulary: Vocabulary, tell: Callable[[str], None]
) -> Iterator[None]:
    maintenance = _Maintenance(archive, schedule, vocabulary, tell)
    (thread := threading.Thread(target=maintenance.run)).start()
    try:
        yield
    finally:
        maintenance.stopping.set()
        thread.join()
