"""Asks a server for its snapshot or its stream, as a replica would, and gives the bytes as they arrive."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rdbkit.client.connection import Connection, Word, is_error, packed_command
from rdbkit.errors import Unreachable

_STREAM_NEEDS = "Replication needs +psync and +replconf."
_LONGEST_LINE = 1024
_SPACE_BYTES = 1 << 20
# Valkey 9.1 sends an older format to a replica that claims no version, or drops the link if it cannot.
_VERSION = ("version", "9.0.0")
_NO_PORT = -1  # Sentinel ignores a replica with this port, but would remember one with port 0 forever.


class Position(NamedTuple):
    """The bytes of the replication stream up to `offset` have been received."""

    replication_id: str
    offset: int


def announce_snapshot(connection: Connection) -> bool:
    """Call this before `request_snapshot`. It returns whether the server may use a diskless sync."""
    requests: list[Sequence[Word]] = [("listening-port", _NO_PORT), ("rdb-only", 1), _VERSION]
    return _announce(connection, requests, "A sync needs +sync too.")


def request_snapshot(connection: Connection) -> "Transfer":
    connection.send(packed_command(("SYNC",)))
    return Transfer(connection, "SYNC", "")


def announce_stream(
    connection: Connection, port: int = 0, host: str = "", *, claims_version: bool = True
) -> bool:
    """Call this before `request_stream`. `port` and `host` are where we serve clients, if we do."""
    requests: list[Sequence[Word]] = [
        ("listening-port", port or _NO_PORT),
        ("capa", "psync2", "capa", "rdbkit"),
    ]
    if host:
        requests.append(("ip-address", host))
    if claims_version:
        requests.append(_VERSION)
    return _announce(connection, requests, _STREAM_NEEDS)


def request_stream(
    connection: Connection, reached: Position | None, *, promotes: bool = False
) -> tuple[Position, bool]:
    """Returns the position at which the stream continues, and whether a full sync comes first.

    With `promotes`, the server must be our own replica, and becomes a primary before it answers.
    """
    wanted = ("?", -1) if reached is None else (reached.replication_id, reached.offset + 1)
    connection.send(packed_command(("PSYNC", *wanted, *["FAILOVER"] * promotes)))
    line = _answer(connection, "PSYNC", _STREAM_NEEDS)
    if found := re.fullmatch(rb"\+FULLRESYNC (\w{40}) (\d{1,19})", line):
        return Position(found[1].decode(), int(found[2])), True
    if reached is not None and (found := re.fullmatch(rb"\+CONTINUE(?: (\w{40}))?", line)):
        return Position(found[1].decode() if found[1] else reached.replication_id, reached.offset), False
    raise Unreachable("the answer to PSYNC is not a valid reply", path=connection.name)


def stream_db(aux: Mapping[bytes, bytes]) -> int:
    """Returns the database that the replication stream had selected at the time of the snapshot."""
    selected = aux.get(b"repl-stream-db", b"")
    return int(selected) if selected.isdigit() else 0


def acknowledgement(offset: int) -> bytes:
    return packed_command(("REPLCONF", "ACK", offset))


def _announce(connection: Connection, requests: Sequence[Sequence[Word]], advice: str) -> bool:
    replies = connection.call_all(("REPLCONF", *words) for words in [("capa", "eof"), *requests])
    for reply in replies:
        if is_error(reply) and str(reply).startswith(("NOAUTH", "NOPERM", "ERR max number of clients")):
            connection.refuse("REPLCONF", str(reply), otherwise=advice)
    return not is_error(replies[0])


def _answer(connection: Connection, command: str, advice: str) -> bytes:
    """Reads one line of reply, and skips the line feeds that the server sends as keep-alives."""
    line, byte = b"", memoryview(bytearray(1))
    while not line.endswith(b"\r\n") and len(line) < _LONGEST_LINE:
        if not connection.read_into(byte):
            raise _cut(connection, 0)
        line = (line + byte).lstrip(b"\n")
    if line.startswith(b"-"):
        connection.refuse(command, line[1:-2].decode(errors="replace"), otherwise=advice)
    return line.removesuffix(b"\r\n")


def _cut(connection: Connection, received: int) -> Unreachable:
    cause = f"the transfer was cut after {received:,} bytes"
    return Unreachable(cause, path=connection.name, hint="The server's log may say why. Try again.")


class Transfer(io.RawIOBase):
    """Reads the snapshot of a full sync. It starts with its length, or if diskless with its end marker."""

    def __init__(self, connection: Connection, command: str = "PSYNC", advice: str = "") -> None:
        self._connection, self._received, self._held = connection, 0, b""
        self._space = memoryview(bytearray(_SPACE_BYTES))
        line = _answer(connection, command, advice)
        if (found := re.fullmatch(rb"\$(?:(\d{1,19})|EOF:(.{40}))", line)) is None:
            raise Unreachable(f"the answer to {command} is not a snapshot", path=connection.name, hint=advice)
        self._left, self._marker = int(found[1]) if found[1] else None, found[2]
        self.is_diskless = self._left is None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._left is not None:
            count = self._receive(buffer[: self._left]) if self._left else 0
            self._left -= count
            return count
        # The last bytes are held back until it is known that they are not the marker.
        width, filled = len(self._marker), len(self._held)
        space = self._space[: len(buffer) + width]
        space[:filled] = self._held
        while filled <= width and space[:filled] != self._marker:
            filled += self._receive(space[filled:])
        buffer[: filled - width], self._held = space[: filled - width], bytes(space[filled - width : filled])
        return filled - width

    def _receive(self, space: memoryview) -> int:
        if not (count := self._connection.read_into(space)):
            raise _cut(self._connection, self._received)
        self._received += count
        return count
