"""Cuts the stream into segments and batches, and records the two moments between which each batch ran."""

from collections import deque

from aoftool.follow._stream import StreamFilter
from aoftool.follow.archive_files import Resumption
from aoftool.follow.maintenance import Schedule
from aoftool.follow.segment_writer import SegmentWriter
from aoftool.follow.timeline import Timeline
from rdbkit.aof.archive.claims import Claim, claim_lines
from rdbkit.client.sync import Position
from rdbtool.common.units import SECOND, now_ms

_LATE_MS = 1000  # A batch whose time is less certain than this makes a gap.
_CAUGHT_UP_MS = 500
_HEARTBEAT_MS = 1000  # An idle server gets an empty batch this often.
_FIRST_HEARTBEAT_MS = 100
_LONG_COMMAND_BYTES = 1 << 20


class Batcher:
    """Batches one connection's stream.

    The writer has begun a segment, which counts as late until the server shows otherwise.
    """

    def __init__(
        self,
        writer: SegmentWriter,
        schedule: Schedule,
        timeline: Timeline,
        start: Resumption,
        news: "deque[Claim]",
    ) -> None:
        """If the server is a cluster's shard, another thread appends its claims to `news`."""
        self._news, self._claims, self._noted = news, list[Claim](), 0
        self._writer, self._schedule, self._timeline = writer, schedule, timeline
        (self._replication_id, self.offset), self._stream_filter = start.position, StreamFilter(start.db)
        self._db, self._held, self._filtered_bytes = start.db, bytearray(), 0
        self._is_late, self._heartbeat_ms = True, _FIRST_HEARTBEAT_MS
        self.commands = 0

    @property
    def reached(self) -> Resumption:
        return Resumption(Position(self._replication_id, self.offset), self._db)

    @property
    def received(self) -> int:
        return self.offset + len(self._held)

    def begin_at(self, position: Position) -> int | None:
        """Begins a segment and returns its number, unless the stream is not at that position."""
        self.take(memoryview(b""), now_ms())
        if self.reached.position != position:
            return None
        assert self._writer.segment is not None
        if self._writer.segment.offset != position.offset or self._writer.segment.base:
            self._begin(0, is_late=self._is_late)
        return self._writer.next_number - 1

    def take(self, data: memoryview, arrived_ms: int) -> None:
        """Call it even when no data has arrived."""
        self._held += data
        size = len(self._held)
        # A long command is not parsed again for each piece of it that arrives.
        if size > self._filtered_bytes and not (
            data and _LONG_COMMAND_BYTES < size < 2 * self._filtered_bytes
        ):
            while self._held and self._record_batch(arrived_ms):
                pass
            self._filtered_bytes = len(self._held)
        self.confirm(self._heartbeat_ms)
        if self._schedule.is_full(self._writer, arrived_ms):
            self._begin(0, is_late=self._is_late)

    def confirm(self, after_quiet_ms: int = 1) -> None:
        """Records that the server had no newer writes at its last answer, if it was idle for that long."""
        self._timeline.pass_to(self.offset)
        confirmed_ms, last_ms = self._timeline.confirmed_ms, self._writer.last_ms
        if self._is_late and confirmed_ms >= last_ms:
            self._begin(confirmed_ms, is_late=False)
        elif not self._is_late and confirmed_ms >= last_ms + after_quiet_ms:
            self._append(b"", 0, confirmed_ms, confirmed_ms)
            self._heartbeat_ms = _HEARTBEAT_MS

    def _record_batch(self, arrived_ms: int) -> bool:
        """Records whole transactions up to the server's next answer. Returns whether more are held."""
        ahead, size = self._timeline.pass_to(self.offset), len(self._held)
        wanted = size if ahead is None else min(ahead.position.offset - self.offset, size)
        used, kept, writes = self._stream_filter.filter(bytes(memoryview(self._held)[:wanted]))
        after_ms = self._timeline.confirmed_ms
        if used:
            # Only a write needs an upper bound. Any other batch claims no more than the server has confirmed.
            time_ms = min(arrived_ms, ahead.answered_ms if ahead else arrived_ms) if writes else after_ms
            if writes:
                self._choose_segment(after_ms, time_ms)
                self._heartbeat_ms = _FIRST_HEARTBEAT_MS
            del self._held[:used]
            self.offset, self._db, self.commands = (
                self.offset + used,
                self._stream_filter.db,
                self.commands + writes,
            )
            self._append(kept, writes, after_ms, time_ms)
        if used < wanted < size:  # That answer's offset is inside a transaction.
            self._timeline.discard_next()
        return wanted < size

    def _append(self, commands: bytes, writes: int, after_ms: int, time_ms: int) -> None:
        notes = b""
        if self._news or self._noted < len(self._claims):
            segment = self._writer.segment
            assert segment is not None
            self._claims += (self._news.popleft() for _ in range(len(self._news)))
            notes = b"".join(claim_lines(each, segment.first_ms) for each in self._claims[self._noted :])
            self._noted = len(self._claims)
        self._writer.append(commands, writes, self.reached, after_ms, time_ms, notes)

    def _choose_segment(self, after_ms: int, time_ms: int) -> None:
        lag_ms = max(time_ms, self._writer.last_ms) - after_ms
        if self._is_late and lag_ms <= _CAUGHT_UP_MS:
            self._begin(after_ms, is_late=False)
        elif not self._is_late and lag_ms > _LATE_MS:
            self.confirm()
            self._begin(0, is_late=True)

    def _begin(self, moment_ms: int, *, is_late: bool) -> None:
        self._writer.begin(*self.reached, moment_ms, is_late=is_late)
        self._is_late = is_late
        # A segment repeats the claims that its first moments need, since earlier segments get pruned.
        settled = sum(each.time_ms < self._writer.last_ms - SECOND for each in self._claims)
        self._claims, self._noted = self._claims[max(settled - 1, 0) :], 0
