"""Tracks a connected replica: what it said about itself, and how much of the stream it has."""

import asyncio
import os
import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from rdbkit.rdb.targets import Target

_PIECE_BYTES = 1 << 20


class ReplicaConnection(Protocol):
    """A replica reads from this connection, which net/link.py implements."""

    address: str

    @property
    def has_room(self) -> bool: ...

    def write_raw(self, data: bytes) -> None: ...

    def check_output(self) -> None: ...

    def finish(self) -> asyncio.Future[None]: ...

    def close(self) -> None: ...

    def abort(self) -> None: ...


class State(StrEnum):
    """The values are the names that INFO shows."""

    WAITING = "wait_bgsave"
    RECEIVING = "send_bulk"
    ONLINE = "online"


@dataclass
class Introduction:
    """Holds what the replica said with REPLCONF before the sync."""

    port: int = 0
    host: str | None = None
    abilities: set[bytes] = field(default_factory=set)
    valkey_version: str | None = None
    wants_only_snapshot: bool = False


class Replica:
    """`target` is the server that we assume the replica to be, or None if it reads all that we write."""

    def __init__(self, connection: ReplicaConnection, said: Introduction, *, acknowledges: bool) -> None:
        self.connection, self.said = connection, said
        self.target: Target | None = None
        self.host = said.host or connection.address.rpartition(":")[0].strip("[]")
        self.state, self.acknowledges, self.has_acknowledged = State.WAITING, acknowledges, False
        self.cannot_hold_data = False  # The assumed target cannot hold our data.
        self.was_sent_away = False
        self.offset = self.synced_offset = 0
        self.heard_at = time.monotonic()
        # This holds the stream from the fork until the snapshot has been sent.
        self.held: bytearray | None = None
        self._snapshot: int | None = None
        self._streamed = 0

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self.heard_at

    def stream_in(self, buffered: int) -> int:
        """Returns how many stream bytes are still unsent. The snapshot counts toward no limit."""
        return len(self.held or b"") + min(buffered, self._streamed)

    def send(self, data: bytes) -> None:
        if self.state is State.ONLINE:
            self._streamed += len(data)
            self.connection.write_raw(data)
        elif self.held is not None:
            self.held += data
            self.connection.check_output()

    def send_snapshot(self, descriptor: int) -> None:
        self._snapshot, self._sent, self.state = os.dup(descriptor), 0, State.RECEIVING
        self.connection.write_raw(b"$%d\r\n" % os.fstat(descriptor).st_size)
        self.send_more()

    def send_more(self) -> None:
        """The connection calls this whenever it has room."""
        while self._snapshot is not None and self.connection.has_room:
            self.heard_at = time.monotonic()
            if piece := os.pread(self._snapshot, _PIECE_BYTES, self._sent):
                self._sent += len(piece)
                self.connection.write_raw(piece)
                continue
            held, self.state = self.held, State.ONLINE
            self.release()
            if self.said.wants_only_snapshot:
                self.connection.close()
            else:
                self.send(bytes(held or b""))

    def release(self) -> None:
        if self._snapshot is not None:
            os.close(self._snapshot)
        self._snapshot = self.held = None
