"""Keeps the counters for INFO, the slow log, and the spikes of latency."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from server import process
from server.core._dispatch import Command
from server.core.arguments import INT64_MAX
from server.core.engine import Engine
from server.core.registry import COMMANDS
from server.core.replies import Reply, ReplyError
from server.net._pump import Traffic
from server.net.peer import Peer
from server.net.redaction import redacted

_LOGGED_ARGUMENTS = 32
_LOGGED_BYTES = 128
_COUNTED_CODES = 128  # Scripts can make up any number of error codes.
_KEPT_SPIKES = 160


@dataclass
class Spikes:
    """A sample is a time in seconds, and the most milliseconds that the event took in that second."""

    samples: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=_KEPT_SPIKES))
    highest_ms: int = 0

    def add(self, second: int, milliseconds: int) -> None:
        if self.samples and self.samples[-1][0] == second:
            milliseconds = max(milliseconds, self.samples.pop()[1])
        self.samples.append((second, milliseconds))
        self.highest_ms = max(self.highest_ms, milliseconds)


class Statistics(Traffic):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.counters = engine.counters
        self.errors: Counter[str] = Counter()
        engine.note_error = self.note_error
        self.slowlog: deque[Reply] = deque()
        self.spikes: dict[str, Spikes] = {}
        self.spike_ms = self._slowlog_microseconds = 0
        self.started_at = time.time()
        self.resident_at_start = process.resident_bytes()
        self.peak_weight = self.operations_a_second = self._next_slow_id = 0
        self._sampled = (time.monotonic(), 0)

    @property
    def commands_processed(self) -> int:
        return sum(command.calls for command in COMMANDS.values())

    def set_slowlog(self, threshold_microseconds: int, length: int) -> None:
        self._slowlog_microseconds = threshold_microseconds
        self.slowlog = deque(list(self.slowlog)[:length], length)
        self.watch_latency(self.spike_ms)

    def watch_latency(self, threshold_ms: int) -> None:
        """The pump reports a command that reaches either threshold, so the second costs it nothing."""
        self.spike_ms = threshold_ms
        thresholds = (self._slowlog_microseconds, min(1000 * threshold_ms, INT64_MAX) or -1)
        self.slow_microseconds = min((each for each in thresholds if each >= 0), default=-1)

    def note_delay(self, event: str, seconds: float) -> None:
        if 0 < self.spike_ms <= (milliseconds := int(1000 * seconds)):
            self.spikes.setdefault(event, Spikes()).add(int(time.time()), milliseconds)

    def note_error(self, error: ReplyError) -> None:
        if error.is_counted:
            return
        if error.code in self.errors or (len(self.errors) < _COUNTED_CODES and error.code.isalnum()):
            self.errors[error.code] += 1

    def note_slow(self, client: Peer, command: Command, argv: Sequence[bytes], microseconds: int) -> None:
        self.note_delay(
            "fast-command" if "fast" in command.signature.flags else "command", microseconds / 1e6
        )
        if not 0 <= self._slowlog_microseconds <= microseconds:
            return
        argv = redacted(command.name, argv)
        kept = list(argv if len(argv) <= _LOGGED_ARGUMENTS else argv[: _LOGGED_ARGUMENTS - 1])
        for at, word in enumerate(kept):
            if len(word) > _LOGGED_BYTES:
                kept[at] = word[:_LOGGED_BYTES] + b"... (%d more bytes)" % (len(word) - _LOGGED_BYTES)
        if len(kept) < len(argv):
            kept.append(b"... (%d more arguments)" % (len(argv) - len(kept)))
        entry = [
            self._next_slow_id,
            int(time.time()),
            microseconds,
            kept,
            client.connection.address,
            client.name,
        ]
        self.slowlog.appendleft(entry)
        self._next_slow_id += 1

    def sample(self) -> None:
        (before, processed), self._sampled = self._sampled, (time.monotonic(), self.commands_processed)
        self.operations_a_second = max(
            round((self._sampled[1] - processed) / max(self._sampled[0] - before, 1)), 0
        )
        self.peak_weight = max(self.peak_weight, self._engine.shared.weight)

    def reset(self) -> None:
        self.counters.clear()
        self.errors.clear()
        self._engine.shared.hits = self._engine.shared.misses = self.bytes_in = self.bytes_out = 0
        self.peak_weight = 0
        for command in COMMANDS.values():
            command.calls = command.nanoseconds = command.rejected = command.failed = 0
            command.durations = [0] * len(command.durations)
