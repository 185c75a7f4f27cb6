"""Fetches a snapshot as a replica would, and gives its bytes as they arrive."""

import io
import re

import hiredis

from rdbkit.errors import Unreachable
from rdbkit.protocol.connection import Connection, is_error

SCAN_INSTEAD = "--scan reads the keys one by one instead, which is no single point in time."

_LONGEST_LINE = 1024
_SPACE_BYTES = 1 << 20
# Valkey 9.1 gives an older format to whoever does not claim its version, or drops the link if it cannot.
_REQUESTS = (("capa", "eof"), ("rdb-only", 1), ("version", "9.0.0"))


class Transfer(io.RawIOBase):
    """Its length comes first; or, if the server writes no file, a marker that comes again at the end."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._received, self._held = connection, 0, b""
        self._space = memoryview(bytearray(_SPACE_BYTES))
        for reply in connection.call_all(("REPLCONF", *words) for words in _REQUESTS):
            if is_error(reply) and str(reply).startswith(("NOAUTH", "NOPERM")):
                connection.refuse("REPLCONF", str(reply), otherwise=f"A sync needs +sync too. {SCAN_INSTEAD}")
        connection.send(hiredis.pack_command(("SYNC",)))
        line = self._line()
        if line.startswith(b"-"):
            connection.refuse("SYNC", line[1:].decode(errors="replace"), otherwise=SCAN_INSTEAD)
        if (found := re.fullmatch(rb"\$(?:(\d{1,19})|EOF:(.{40}))", line)) is None:
            raise Unreachable("the answer to SYNC is no snapshot", path=connection.name, hint=SCAN_INSTEAD)
        self._left, self._marker = int(found[1]) if found[1] else None, found[2]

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
            cause = f"the transfer was cut after {self._received:,} bytes"
            raise Unreachable(
                cause, path=self._connection.name, hint="The server's log may say why. Try again."
            )
        self._received += count
        return count

    def _line(self) -> bytes:
        """Past the line feeds that keep the link alive meanwhile."""
        line, byte = b"", memoryview(bytearray(1))
        while not line.endswith(b"\r\n") and len(line) < _LONGEST_LINE:
            self._receive(byte)
            line, self._received = (line + byte).lstrip(b"\n"), 0
        return line.removesuffix(b"\r\n")
