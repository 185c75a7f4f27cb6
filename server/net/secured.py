"""Puts TLS between a client's socket and its connection.

The event loop's own TLS does not serve here: busy.py must reach a client while the loop is inside a script,
and a replica's link is closed in one direction only.
"""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from server.process import VERBOSE, log

_HANDSHAKE_SECONDS = 10
_RECORD_BYTES = 16 << 10


class Handshakes(dict["Secured", asyncio.TimerHandle]):
    """Limits the unfinished handshakes, which could otherwise use up the descriptors that saving needs."""

    def __init__(self, free_places: Callable[[], int]) -> None:
        self._free_places = free_places

    def begin(self, link: "Secured") -> None:
        """One client too many may finish, so that it can be told why it is refused."""
        if len(self) > self._free_places():
            link.abort()
        else:
            self[link] = asyncio.get_running_loop().call_later(_HANDSHAKE_SECONDS, link.abort)

    def end(self, link: "Secured") -> None:
        if (deadline := self.pop(link, None)) is not None:
            deadline.cancel()


class Secured(asyncio.Protocol, asyncio.Transport):
    """It is the socket's protocol, and the connection's transport once the handshake is over."""

    def __init__(self, connection: asyncio.Protocol, context: ssl.SSLContext, handshakes: Handshakes) -> None:
        self._handshakes = handshakes
        self._connection, self._incoming, self._outgoing = connection, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self.is_established = self._has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        if self.is_established:  # The watchdog has done the handshake.
            self._connection.connection_made(self)
        else:
            self._handshakes.begin(self)

    def decrypt(self, data: bytes) -> bytes:
        """Also answers the handshake. Raises ssl.SSLError."""
        self._incoming.write(data)
        parts = []
        try:
            if not self.is_established:
                self._tls.do_handshake()
                self.is_established = True
                self._handshakes.end(self)
                self._connection.connection_made(self)
            while part := self._tls.read(_RECORD_BYTES):
                parts.append(part)
            self._has_ended = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self._has_ended = True
        finally:
            self._send_records()
        return b"".join(parts)

    def encrypt(self, data: bytes | bytearray | memoryview) -> bytes:
        self._tls.write(data)
        return self._outgoing.read()

    def _send_records(self) -> None:
        if self._outgoing.pending and not self._socket.is_closing():
            self._socket.write(self._outgoing.read())

    def data_received(self, data: bytes) -> None:
        if self._has_ended:
            return
        try:
            plain = self.decrypt(data)
        except ssl.SSLError as error:
            log.log(VERBOSE, "TLS failed with %s: %s", self.get_extra_info("peername"), error.reason)
            self._socket.close()
            return
        if plain:
            self._connection.data_received(plain)
        if self._has_ended and not self.eof_received():
            self.close()

    def eof_received(self) -> bool | None:
        return self.is_established and self._connection.eof_received()

    def pause_writing(self) -> None:
        if self.is_established:
            self._connection.pause_writing()

    def resume_writing(self) -> None:
        if self.is_established:
            self._connection.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._handshakes.end(self)
        connection, self._connection = self._connection, asyncio.Protocol()  # They refer to each other.
        if self.is_established:
            connection.connection_lost(error)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._socket.is_closing():
            self._socket.write(self.encrypt(data))

    def _say_goodbye(self) -> None:
        with suppress(ssl.SSLError):  # It would wait for the peer's goodbye.
            self._tls.unwrap()
        self._send_records()

    def write_eof(self) -> None:
        self._say_goodbye()
        self._socket.write_eof()

    def close(self) -> None:
        self._say_goodbye()
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._tls.getpeercert() if name == "peercert" else self._socket.get_extra_info(name, default)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._connection = cast(asyncio.Protocol, protocol)

    def is_closing(self) -> bool:
        return self._socket.is_closing()

    def pause_reading(self) -> None:
        self._socket.pause_reading()

    def resume_reading(self) -> None:
        self._socket.resume_reading()

    def get_write_buffer_size(self) -> int:
        return self._socket.get_write_buffer_size()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._socket.set_write_buffer_limits(high, low)
