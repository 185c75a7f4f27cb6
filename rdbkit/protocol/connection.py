"""A connection to a server. It sends nothing unasked, and gives the raw bytes that a transfer needs."""

import re
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

import hiredis

from rdbkit.errors import BadArgument, Denied, Unreachable
from rdbkit.protocol.addresses import Address, Tls

_RECEIVED_BYTES = 256 << 10

Word = bytes | str | int
packed_command: Callable[..., bytes] = hiredis.pack_command  # its own annotation allows only one word


class Connection:
    """An error reply is returned as a `hiredis.ReplyError`, except by `require`."""

    def __init__(self, link: socket.socket, name: str) -> None:
        self._link, self.name = link, name
        self._replies, self._space = hiredis.Reader(), memoryview(bytearray(_RECEIVED_BYTES))

    def close(self) -> None:
        self._link.close()

    def interrupt(self) -> None:
        """From another thread."""
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

    def detach(self) -> socket.socket:
        self._link.setblocking(False)
        return self._link

    def send(self, data: bytes | memoryview) -> None:
        try:
            self._link.sendall(data)
        except OSError as error:
            raise _unreachable(error, self.name) from None

    def read_into(self, space: memoryview) -> int:
        """0 once the server has closed."""
        try:
            return self._link.recv_into(space)
        except OSError as error:
            raise _unreachable(error, self.name) from None

    def read_within(self, seconds: float, space: memoryview) -> int:
        """0 if nothing came in that time."""
        usual = self._link.gettimeout()
        self._link.settimeout(seconds)
        try:
            if count := self._link.recv_into(space):
                return count
            raise ConnectionResetError
        except TimeoutError:
            return 0
        except OSError as error:
            raise _unreachable(error, self.name) from None
        finally:
            self._link.settimeout(usual)

    def receive(self) -> Any:
        try:
            while (reply := self._replies.gets()) is False:
                if not (count := self.read_into(self._space)):
                    raise _unreachable(ConnectionResetError(), self.name)
                self._replies.feed(bytes(self._space[:count]))
        except hiredis.ProtocolError:
            raise Unreachable(
                "what answers is no Redis server", path=self.name, hint="Check the port."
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
        """None if this user may not, or this server cannot."""
        if is_error(reply := self.call(*command)) and not is_withheld(str(reply)):
            self.refuse(str(command[0]), str(reply))
        return None if is_error(reply) else reply

    def setting(self, name: str) -> bytes | None:
        found: list[bytes] = self.optional("CONFIG", "GET", name) or []
        return found[1] if found else None

    def info(self, section: str) -> dict[str, str]:
        text = (self.optional("INFO", section) or b"").decode(errors="replace")
        return dict(re.findall(r"(?m)^([\w|-]+):(.*?)\r?$", text))

    def clock_ahead_ms(self) -> int | None:
        """How far the server's is ahead of ours, if it tells."""
        clock = self.optional("TIME")
        return 1000 * int(clock[0]) + int(clock[1]) // 1000 - time.time_ns() // 1_000_000 if clock else None

    def refuse(self, command: str, reply: str, *, otherwise: str = "") -> NoReturn:
        if reply.startswith("NOAUTH"):
            hint = "Give it in the address, with --password-file, or in REDISCLI_AUTH."
            raise Denied("the server needs a password", path=self.name, hint=hint)
        if reply.startswith("NOPERM"):
            cause = f"this user lacks the permission +{command.lower()}, or one for a key: {reply}"
            raise Denied(cause, path=self.name, hint=f"Grant it with ACL SETUSER. {otherwise}".strip())
        if is_withheld(reply):
            raise Denied(
                f"the server forbids {command}, as managed services do",
                path=self.name,
                hint=otherwise or None,
            )
        raise Unreachable(f"the server refused {command}: {reply}", path=self.name)


def is_error(reply: object) -> bool:
    return isinstance(reply, hiredis.ReplyError)


def is_withheld(reply: str) -> bool:
    return bool(
        re.match(r"(?i)NOPERM|ERR.*(unknown|unsupported|not (allowed|supported|available)|disabled)", reply)
    )


def connect(address: Address, tls: Tls, timeout_seconds: float, *, master: str | None = None) -> Connection:
    """With `master`, the address is that of Sentinels, which know it by that name."""
    context = _tls_context(tls) if address.uses_tls else None
    if master is not None:
        address = _master_address(address, master, context, timeout_seconds)
    connection = _open(address.places[0], address.name, context, timeout_seconds)
    try:
        _log_in(connection, address)
    except BaseException:
        connection.close()
        raise
    return connection


def _tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca)
        if tls.certificate is not None:
            context.load_cert_chain(tls.certificate, tls.key, password="")  # so that it never prompts
    except OSError as error:
        files = ", ".join(filter(None, (tls.ca, tls.certificate, tls.key)))
        raise BadArgument(f"the TLS files cannot be loaded ({files}): {error.strerror or error}") from None
    if tls.is_insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _open(
    place: tuple[str, int] | str, name: str, context: ssl.SSLContext | None, timeout: float
) -> Connection:
    link = None
    try:
        if isinstance(place, str):
            link = socket.socket(socket.AF_UNIX)
            link.settimeout(timeout)
            link.connect(place)
        else:
            link = socket.create_connection(place, timeout)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = link if context is None else context.wrap_socket(link, server_hostname=place[0])
    except (OSError, UnicodeError) as error:
        if link is not None:
            link.close()
        raise _unreachable(error, name) from None
    return Connection(link, name)


def _log_in(connection: Connection, address: Address) -> None:
    """One word before the `@` is a password to redis-cli, and a user to others."""
    user, password = address.user, address.password
    attempts = [(*filter(None, [user]), password)] if password else [(user,), (user, b"")] if user else []
    for words in attempts:
        reply = connection.call("AUTH", *words)
        if not is_error(reply) or (password and "without any password" in str(reply)):
            return
    if attempts:
        raise Denied(
            "the user or the password is wrong", path=connection.name, hint="Or the user is disabled."
        )


def _master_address(
    sentinels: Address, master: str, context: ssl.SSLContext | None, timeout: float
) -> Address:
    failure = Unreachable(f"no Sentinel knows a master named {master!r}", path=sentinels.name)
    for place in sentinels.places:
        try:
            connection = _open(place, sentinels.name, context, timeout)
            try:
                if is_error(connection.call("PING")):
                    _log_in(connection, sentinels)
                found = connection.require("SENTINEL", "get-master-addr-by-name", master)
            finally:
                connection.close()
        except Unreachable as error:
            failure = error
            continue
        if found:
            return replace(sentinels, places=((found[0].decode(), int(found[1])),))
    raise failure


def _unreachable(error: Exception, name: str) -> Unreachable:
    if isinstance(error, TimeoutError):
        return Unreachable("the server did not answer in time", path=name, hint="--timeout waits longer.")
    if isinstance(error, ssl.SSLError):
        hint = "--tls-ca names its authority, and --tls-cert and --tls-key ours. A plain port needs redis://."
        return Unreachable(
            f"TLS failed: {getattr(error, 'verify_message', None) or error.reason}", path=name, hint=hint
        )
    if isinstance(error, ConnectionResetError | BrokenPipeError):
        hint = "Its log may say why. A TLS port needs rediss://, and perhaps --tls-cert."
        return Unreachable("the server closed the connection", path=name, hint=hint)
    return Unreachable(f"cannot connect: {getattr(error, 'strerror', None) or error}", path=name)
