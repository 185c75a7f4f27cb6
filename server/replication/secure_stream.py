"""Reads the primary's stream from the TLS socket of the sync thread, which the event loop cannot adopt."""

import asyncio
import ssl

_RECORD_BYTES = 16 << 10
_TURN_RECORDS = 16


class SecureStream(asyncio.Transport):
    def __init__(self, link: ssl.SSLSocket, protocol: asyncio.Protocol) -> None:
        self._link, self._protocol, self._loop = link, protocol, asyncio.get_running_loop()
        self._is_reading = False
        self.resume_reading()
        protocol.connection_made(self)

    def is_closing(self) -> bool:
        return self._link.fileno() < 0

    def resume_reading(self) -> None:
        if not (self._is_reading or self.is_closing()):
            self._is_reading = True
            self._loop.add_reader(self._link.fileno(), self._read)
            self._loop.call_soon(self._read)  # The thread may have read only a part of a record.

    def pause_reading(self) -> None:
        if self._is_reading:
            self._is_reading = False
            self._loop.remove_reader(self._link.fileno())

    def _read(self) -> None:
        parts, has_ended = list[bytes](), False
        try:
            while self._is_reading and not has_ended and len(parts) < _TURN_RECORDS:
                parts.append(self._link.recv(_RECORD_BYTES))
                has_ended = not parts[-1]
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except OSError:
            has_ended = True
        try:
            if data := b"".join(parts):
                self._protocol.data_received(data)
        except BaseException:
            self.abort()
            raise
        if has_ended:
            self.abort()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Only acknowledgements are sent. A primary that leaves a whole buffer of them unread is gone."""
        try:
            self._link.sendall(data)
        except OSError:
            self.abort()

    def abort(self) -> None:
        if not self.is_closing():
            self.pause_reading()
            self._link.close()
            self._loop.call_soon(self._protocol.connection_lost, None)
            self._protocol = asyncio.Protocol()  # They refer to each other.
