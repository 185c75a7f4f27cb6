"""Talks to one server. A connection sends nothing unasked, and can give the raw bytes of a sync."""

import re
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import hiredis

from rdbkit.client.addresses import Place
from rdbkit.errors import Denied, Unreachable

_RECEIVED_BYTES = 256 << 10

Word = bytes | str | int
packed_command: Callable[..., bytes] = hiredis.pack_command  # The annotation in hiredis allows only one word.


class Declined(Unreachable):
    """The server has answered a command with an error."""


class Connection:
    """An error reply is returned as a `hiredis.ReplyError`, except by `require`."""

    def __init__(self, link: socket.socket, name: str, place: Place) -> None:
        self._link, self.name, self.place = link, name, place
        self._replies, self._space = hiredis.Reader(), memoryview(bytearray(_RECEIVED_BYTES))
        self.sent_at = time.monotonic()

    def close(self) -> None:
        self._link.close()

    def interrupt(self) -> None:
        """Ends a read that another thread is waiting in."""
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

    def detach(self) -> socket.socket:
        self._link.setblocking(False)
        return self._link

    def send(self, data: bytes | memoryview) -> None:
        try:
            if data:
                self._link.sendall(data)
                self.sent_at = time.monotonic()
        except OSError as error:
            raise unreachable(error, self.name) from None

    def read_into(self, space: memoryview) -> int:
        """Returns 0 once the server has closed the connection."""
        try:
            return self._link.recv_into(space)
        except OSError as error:
            raise unreachable(error, self.name) from None

    def read_within(self, seconds: float, space: memoryview) -> int:
        """Reads all that has arrived and fits, and returns 0 if nothing came in time.

        TLS gives one record a call.
        """
        import ssl

        usual, filled = self._link.gettimeout(), 0
        self._link.settimeout(seconds)
        try:
            while filled < len(space):
                if not (count := self._link.recv_into(space[filled:])):
                    raise ConnectionResetError
                filled += count
                self._link.settimeout(0)
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            pass
        except OSError as error:
            if not filled:  # Otherwise the next call meets the error again.
                raise unreachable(error, self.name) from None
        finally:
            self._link.settimeout(usual)
        return filled

    def receive(self) -> Any:
        try:
            while (reply := self._replies.gets()) is False:
                if not (count := self.read_into(self._space)):
                    raise unreachable(ConnectionResetError(), self.name)
                self._replies.feed(bytes(self._space[:count]))
        except hiredis.ProtocolError:
            raise Unreachable(
                "the reply is not from a Redis server", path=self.name, hint="Check the port."
            ) from None
        return reply

    def call_all(self, commands: Iterable[Sequence[Word]]) -> list[Any]:
        packed = [packed_command(tuple(command)) for command in commands]
        self.send(b"".join(packed))
        return [self.receive() for _ in packed]

    def call(self, *command: Word) -> Any:
        return self.call_all([command])[0]

    def require(self, *command: Word) -> Any:
        if is_error(reply := self.call(*command)):
            self.refuse(str(command[0]), str(reply))
        return reply

    def optional(self, *command: Word) -> Any:
        """Returns None if this user may not run the command, or this server lacks it."""
        if is_error(reply := self.call(*command)) and not is_withheld(str(reply)):
            self.refuse(str(command[0]), str(reply))
        return None if is_error(reply) else reply

    def setting(self, name: str) -> bytes | None:
        found: list[bytes] = self.optional("CONFIG", "GET", name) or []
        return found[1] if found else None

    def info(self, section: str) -> dict[str, str]:
        return info_fields(self.optional("INFO", section) or b"")

    def greeting(self) -> dict[str, Any]:
        """Returns the answer to HELLO, which no ACL can deny."""
        said = self.optional("HELLO") or []
        return {name.decode(): value for name, value in zip(said[::2], said[1::2], strict=True)}

    def about(self) -> dict[str, str]:
        """Returns the server section of INFO.

        If INFO is denied, it returns the version and mode from HELLO.
        """
        if (facts := self.info("server")) or "version" not in (said := self.greeting()):
            return facts
        return {
            f"{said['server'].decode()}_version": said["version"].decode(),
            "redis_mode": said["mode"].decode(),
        }

    def modules(self) -> dict[str, int] | None:
        """Returns the release of each loaded module by its name, or None if the server does not tell."""
        listed = self.optional("MODULE", "LIST")
        if listed is None and (listed := self.greeting().get("modules")) is None:
            return None
        modules = (dict(zip(each[::2], each[1::2], strict=True)) for each in listed)
        return {each[b"name"].decode("latin-1"): int(each[b"ver"]) for each in modules}

    def clock_ahead_ms(self) -> int | None:
        """Returns how far the server's clock is ahead of ours, or None if TIME is denied."""
        clock = self.optional("TIME")
        return 1000 * int(clock[0]) + int(clock[1]) // 1000 - time.time_ns() // 1_000_000 if clock else None

    def refuse(self, command: str, reply: str, *, otherwise: str = "") -> NoReturn:
        if reply.startswith("NOAUTH"):
            raise Denied("the server needs a password", path=self.name, remedy="password")
        if reply.startswith("NOPERM"):
            lacking = (
                f"access to a key of {command}"
                if "to access" in reply
                else f"the permission +{command.lower()}"
            )
            cause = f"this user lacks {lacking}: {reply}"
            raise Denied(cause, path=self.name, hint=f"Grant it with ACL SETUSER. {otherwise}".strip())
        if is_withheld(reply):
            raise Denied(
                f"the server forbids {command}, as managed services do",
                path=self.name,
                hint=otherwise or None,
            )
        raise Declined(f"the server refused {command}: {reply}", path=self.name)


def info_fields(text: bytes) -> dict[str, str]:
    return dict(re.findall(r"(?m)^([\w|-]+):([^\r\n]*)", text.decode(errors="replace")))


def mode_in(facts: dict[str, str]) -> str:
    """Takes the result of `about`. Valkey and Redis name the field differently."""
    return facts.get("server_mode", facts.get("redis_mode", "standalone"))


def is_error(reply: object) -> bool:
    return isinstance(reply, hiredis.ReplyError)


def is_withheld(reply: str) -> bool:
    return bool(
        re.match(r"(?i)NOPERM|ERR.*(unknown|unsupported|not (allowed|supported|available)|disabled)", reply)
    )


def unreachable(error: Exception, name: str) -> Unreachable:
    import ssl

    if isinstance(error, TimeoutError):
        return Unreachable("the server did not answer in time", path=name, remedy="timeout")
    if isinstance(error, ssl.SSLError):
        cause = f"TLS failed: {getattr(error, 'verify_message', None) or error.reason}"
        speaks_tls = isinstance(error, ssl.SSLCertVerificationError) or "_ALERT_" in str(error.reason)
        hint = None if speaks_tls else "A port without TLS needs redis://."
        return Unreachable(cause, path=name, hint=hint, remedy="tls")
    if isinstance(error, ConnectionResetError | BrokenPipeError):
        hint = "The server's log may say why. A TLS port needs rediss://."
        return Unreachable(
            "the server closed the connection", path=name, hint=hint, remedy="client_certificate"
        )
    return Unreachable(f"cannot connect: {getattr(error, 'strerror', None) or error}", path=name)
