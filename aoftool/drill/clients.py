"""Runs clients that each send one write at a time, and records when each write was acknowledged."""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import hiredis

from aoftool.drill.workload import Write, writes_of
from rdbkit.client.connection import is_error, packed_command

CLIENTS = 4

_PACE_SECONDS = 0.004  # Each client waits this long, so that the drill itself does not slow the server.
_BACK_OFF_SECONDS = 0.03
_LONGEST_WAIT_SECONDS = 0.005


@dataclass
class History:
    """A history is a series of writes on keys of its own.

    It ends at a write with no reply or with an error, which may still have taken effect.
    """

    prefix: bytes
    writes: list[Write] = field(default_factory=list)
    acknowledged_at: list[float] = field(default_factory=list)


class _Client:
    def __init__(self, number: int, seed: str, path: Path) -> None:
        self._number, self._seed = number, seed
        self.link, self._replies = socket.socket(socket.AF_UNIX), hiredis.Reader()
        self.link.connect(str(path))
        self.histories: list[History] = []
        self.awaited, self.due, self._has_failed = 0, 0.0, False
        self._begin()

    def _begin(self) -> None:
        prefix = b"client%d.%d" % (self._number, len(self.histories))
        self.histories.append(History(prefix))
        self._writes = writes_of(f"{self._seed} {prefix!r}", prefix)

    def send(self) -> None:
        self.histories[-1].writes.append(write := next(self._writes))
        commands = [(b"MULTI",), *write, (b"EXEC",)] if len(write) > 1 else write
        self.awaited, self.due, self._has_failed = len(commands), time.monotonic() + _PACE_SECONDS, False
        with suppress(ConnectionError):
            self.link.sendall(b"".join(map(packed_command, commands)))

    def receive(self) -> bool:
        """Returns False once the server has closed the connection."""
        try:
            self._replies.feed(data := self.link.recv(1 << 16))
        except ConnectionError:
            return False
        while (reply := self._replies.gets()) is not False:
            self._has_failed |= any(map(is_error, reply if isinstance(reply, list) else [reply]))
            self.awaited -= 1
            if not self.awaited and self._has_failed:
                self.due = time.monotonic() + _BACK_OFF_SECONDS
                self._begin()
            elif not self.awaited:
                self.histories[-1].acknowledged_at.append(time.monotonic())
        return bool(data)


class Clients:
    def __init__(self, seed: str, path: Path, check_in: Callable[[], None]) -> None:
        """`check_in` raises if the drill is being stopped."""
        self._selector, self._check_in = selectors.DefaultSelector(), check_in
        self._all = [_Client(number, seed, path) for number in range(CLIENTS)]
        for client in self._all:
            self._selector.register(client.link, selectors.EVENT_READ, client)

    @property
    def histories(self) -> list[list[History]]:
        return [client.histories for client in self._all]

    @property
    def acknowledged(self) -> int:
        return sum(len(each.acknowledged_at) for client in self._all for each in client.histories)

    @property
    def are_connected(self) -> bool:
        return bool(self._selector.get_map())

    def write_for(self, seconds: float, *, or_until: Callable[[], bool] = lambda: False) -> None:
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end and self.are_connected and not or_until():
            self._check_in()
            for client in (each for each in self._all if not each.awaited and each.due <= now):
                client.send()
            dues = (client.due for client in self._all if not client.awaited)
            self._receive(min(now + _LONGEST_WAIT_SECONDS, end, *dues) - now)

    def drain(self) -> None:
        """Replies that a dead server had already sent count as acknowledgements."""
        while self._receive(0):
            pass

    def close(self) -> None:
        self._selector.close()
        for client in self._all:
            client.link.close()

    def _receive(self, seconds: float) -> bool:
        for key, _ in (ready := self._selector.select(max(seconds, 0))):
            if not key.data.receive():
                key.data.awaited = 1
                self._selector.unregister(key.fileobj)
        return bool(ready)
