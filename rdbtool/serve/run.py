"""Loads a dataset into a read-only server, which only this machine can reach."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.losses import Loss
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.common.notices import inform, notify
from rdbtool.common.units import moment_text, now_ms
from server.frozen import FrozenServer

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Served:
    """`server.run(listener)` answers clients, until `server.stop()` is called."""

    source: str
    keys: int
    expired: int  # These keys are left out, because they had expired by `time_ms`.
    time_ms: int
    losses: list[Loss]
    server: FrozenServer = field(repr=False)


@contextmanager
def listening(place: int | Path = 0) -> Iterator[socket.socket]:
    """`place` is a port on loopback, 0 for any free port, or the path of a socket for this user alone."""
    is_unix = isinstance(place, Path)
    with socket.socket(socket.AF_UNIX if is_unix else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(str(place) if is_unix else (LOOPBACK, place))
        except OSError as error:
            name = str(place) if is_unix else f"port {place}"
            raise OSError(error.errno, error.strerror or str(error), name) from None
        try:
            if is_unix:
                os.chmod(place, 0o600)  # No client can connect before `listen`.
            listener.listen()
            yield listener
        finally:
            if isinstance(place, Path):
                with suppress(OSError):
                    place.unlink()


def url_of(listener: socket.socket) -> str:
    name = listener.getsockname()
    return f"unix://{os.path.abspath(name)}" if isinstance(name, str) else f"redis://{name[0]}:{name[1]}"


def load_for_serving(reader: Reader, selection: KeyFilter) -> Served:
    """The source is not needed afterwards."""
    server = FrozenServer(reader, selection, now_ms())
    if reader.facts.created_at_ms is None:
        inform(
            f"{reader.source.name} does not say when it was made. The clock stops at "
            f"{moment_text(server.time_ms)}, when none of its keys had expired."
        )
    if server.expired:
        notify(f"{counted(server.expired, 'key')} had expired by the data's own time, and cannot be seen.")
    for loss in server.losses:
        notify(f"Not served: {loss}.")
    for name, use in sorted(reader.facts.modules.items()):
        if use.keys:
            notify(f"The keys of module {name} are listed, but only `rdbtool dump` can show their values.")
    return Served(reader.source.name, server.keys, server.expired, server.time_ms, server.losses, server)
