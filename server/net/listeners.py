"""Opens the sockets that the settings ask for."""

import errno
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product

from rdbkit.errors import BadArgument
from server.config.settings import Settings

_ANY = {"*": "0.0.0.0", "::*": "::"}


@contextmanager
def listening(settings: Settings) -> Iterator[list[socket.socket]]:
    with ExitStack() as stack:
        sockets = []
        ports = filter(None, map(settings.number, ("port", "tls-port")))
        for port, address in product(ports, settings["bind"].split()):
            if (listener := _tcp(address, port, settings)) is not None:
                sockets.append(stack.enter_context(listener))
        if settings["unixsocket"]:
            sockets.append(stack.enter_context(_unix(settings)))
        if not sockets:
            raise BadArgument("there is nowhere to listen: give a port and a bind address, or a unixsocket")
        yield sockets


def is_for_tls(listener: socket.socket, settings: Settings) -> bool:
    return listener.family != socket.AF_UNIX and listener.getsockname()[1] == settings.number("tls-port")


def _tcp(address: str, port: int, settings: Settings) -> socket.socket | None:
    """An address that begins with `-` may be one that this machine does not have."""
    host = _ANY.get(address.lstrip("-"), address.lstrip("-"))
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=settings.number("tcp-backlog"))
    except OSError as error:
        if address.startswith("-") and error.errno != errno.EADDRINUSE:
            return None
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise OSError(error.errno, reason, f"{host} port {port}") from None


@contextmanager
def _unix(settings: Settings) -> Iterator[socket.socket]:
    path = settings["unixsocket"]
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError):
        if stat.S_ISSOCK(os.stat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)  # A server that was killed left this socket behind.
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path)
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), path) from None
        path = os.path.abspath(path)
        try:
            if mode := int(settings["unixsocketperm"], 8):
                os.chmod(path, mode)
            listener.listen(settings.number("tcp-backlog"))
            yield listener
        finally:
            with suppress(OSError):
                os.unlink(path)
