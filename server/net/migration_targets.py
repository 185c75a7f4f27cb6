"""Keeps MIGRATE's connections for a while, since a slot moves in many small batches."""

import asyncio
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from rdbkit.client.connection import info_fields
from rdbkit.rdb.targets import Target, target_of_server
from server.net._replies import encode_reply

_MOST_KEPT = 64
_KEPT_SECONDS = 10
_LONGEST_LINE = 1024
_LONGEST_INFO = 1 << 16

# A connection that has logged in is only used again with the same login.
Destination: TypeAlias = tuple[str, int, tuple[bytes, ...], ssl.SSLContext | None]


class TargetConnection:
    def __init__(self, host: str, port: int, seconds: float, tls: ssl.SSLContext | None) -> None:
        self.socket = socket.create_connection((host, port), seconds)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket)
        self._file = self.socket.makefile("rb")
        self.release: Target | None = None  # This is known once the server has refused a payload.

    def exchange(self, commands: Sequence[Sequence[bytes]]) -> list[bytes]:
        """Returns the first line of each reply."""
        self.socket.sendall(b"".join(encode_reply(each, False) for each in commands))
        lines = [self._file.readline(_LONGEST_LINE) for _ in commands]
        if not all(line.endswith(b"\r\n") for line in lines):
            raise ConnectionError
        return [line[:-2] for line in lines]

    def ask_release(self) -> None:
        (line,) = self.exchange([(b"INFO", b"server")])
        if line[:1] != b"-":
            if not (line[:1] == b"$" and line[1:].isdigit() and int(line[1:]) < _LONGEST_INFO):
                raise ConnectionError
            self.release = target_of_server(info_fields(self._file.read(int(line[1:]) + 2)))

    def close(self) -> None:
        self._file.close()
        self.socket.close()


class MigrationTargets:
    def __init__(self) -> None:
        self._kept: dict[Destination, tuple[TargetConnection, asyncio.TimerHandle]] = {}

    def __len__(self) -> int:
        return len(self._kept)

    @contextmanager
    def connected(
        self, destination: Destination, db: int, seconds: float
    ) -> Iterator[tuple[TargetConnection, list[bytes]]]:
        """Gives a connection, and the replies to AUTH and SELECT. It is kept unless an error is raised."""
        connection, replies = self._greeted(destination, db, seconds)
        try:
            yield connection, replies
        except BaseException:
            connection.close()
            raise
        if len(self._kept) >= _MOST_KEPT:
            self._drop(next(iter(self._kept)))
        timer = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._drop, destination)
        self._kept[destination] = connection, timer

    def _greeted(
        self, destination: Destination, db: int, seconds: float
    ) -> tuple[TargetConnection, list[bytes]]:
        """The greeting changes no data, so it is safe to try again if a kept connection has been closed."""
        host, port, login, tls = destination
        while True:
            is_kept = destination in self._kept
            connection = self._take(destination) if is_kept else TargetConnection(host, port, seconds, tls)
            try:
                connection.socket.settimeout(seconds)
                greeting = [(b"AUTH", *login)] if login else []
                return connection, connection.exchange([*greeting, (b"SELECT", b"%d" % db)])
            except OSError as error:
                connection.close()
                if isinstance(error, TimeoutError) or not is_kept:
                    raise

    def _take(self, destination: Destination) -> TargetConnection:
        connection, timer = self._kept.pop(destination)
        timer.cancel()
        return connection

    def _drop(self, destination: Destination) -> None:
        self._take(destination).close()
