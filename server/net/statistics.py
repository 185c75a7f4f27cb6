"""Keeps the counters for INFO, and the slow log."""

import time
from collections import Counter, deque
from collections.abc import Sequence

from server import process
from server.core._dispatch import Command
from server.core.engine import Engine
from server.core.registry import COMMANDS
from server.core.replies import Reply, ReplyError
from server.net._pump import Traffic
from server.net.peer import Peer
from server.net.redaction import redacted

_LOGGED_ARGUMENTS = 32
_LOGGED_BYTES = 128
_COUNTED_CODES = 128  # Scripts can make up any number of error codes.


class Statistics(Traffic):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.counters = engine.counters
        self.errors: Counter[str] = Counter()
        self.slowlog: deque[Reply] = deque()
        self.started_at = time.time()
        self.resident_at_start = process.resident_bytes()
        self.peak_weight = self.operations_a_second = self._next_slow_id = 0
        self._sampled = (time.monotonic(), 0)

    @property
    def commands_processed(self) -> int:
        return sum(command.calls for command in COMMANDS.values())

    def set_slowlog(self, threshold_microseconds: int, length: int) -> None:
        self.slow_microseconds = threshold_microseconds
        self.slowlog = deque(list(self.slowlog)[:length], length)

    def note_error(self, error: ReplyError) -> None:
        if error.code in self.errors or (len(self.errors) < _COUNTED_CODES and error.code.isalnum()):
            self.errors[error.code] += 1

    def note_slow(self, client: Peer, command: Command, argv: Sequence[bytes], microseconds: int) -> None:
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
