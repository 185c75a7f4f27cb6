"""Watches a server's memory during a load, by an INFO that follows each batch."""

from collections import deque

from rdbkit.client.connection import Connection, info_fields, is_error, packed_command
from rdbkit.client.scan_pacing import free_memory

_QUESTIONS = packed_command(("INFO", "memory")) + packed_command(("INFO", "stats"))
_UNSEEN_GROWTH = 32  # We assume that a byte in flight can turn into this many bytes of memory.
_SMALL_KEYS_BYTES = 256 << 10  # A batch is larger than this only because of a single value.


class Gauge:
    """`room` is the bytes that are free under `maxmemory`, or None if no limit is known."""

    def __init__(self, connection: Connection) -> None:
        self.room: int | None = None
        self._evictions: int | None = None  # This is the server's own count.
        self.questions, self._growths = _QUESTIONS, deque([0.0], maxlen=2)
        connection.send(self.questions)
        self.take_answers(connection, 0)
        self.is_blind = self._evictions is None
        if self.is_blind:
            self.questions = b""

    def take_answers(self, connection: Connection, batch_bytes: int) -> int:
        """Reads the answers to the `questions` that followed a batch of that size.

        Returns the new evictions.
        """
        replies = [connection.receive(), connection.receive()] if self.questions else []
        facts = info_fields(b"".join(each for each in replies if not is_error(each)))
        if "used_memory" in facts:
            self._note_memory(facts, batch_bytes)
        if "evicted_keys" not in facts:
            return 0
        earlier, self._evictions = self._evictions, int(facts["evicted_keys"])
        return 0 if earlier is None else max(self._evictions - earlier, 0)

    def _note_memory(self, facts: dict[str, str], batch_bytes: int) -> None:
        earlier, self.room = self.room, free_memory(facts)
        if batch_bytes and earlier is not None and self.room is not None:
            self._growths.append(max(earlier - self.room, 0) / batch_bytes)

    def surely_takes(self, size: int) -> bool:
        """Says whether that many bytes may be in flight at once."""
        return self.room is None or size * _UNSEEN_GROWTH <= self.room

    def takes(self, size: int) -> bool:
        """Says whether a batch and its buffers fit, if memory grows as it did for the last batches."""
        growth = min(self._growths)  # A single jump comes from a hash table that has doubled.
        return self.room is None or 2 * size + 1.5 * growth * min(size, _SMALL_KEYS_BYTES) <= self.room
