"""Defines `rdbtool serve`."""

import gc
import os
import shlex
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rdbkit.errors import BadArgument
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.losses import loss_json
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import local_path
from rdbtool.common.units import moment_text
from rdbtool.sources.identify import open_source

if TYPE_CHECKING:  # The overview of commands need not wait for the import of the server.
    from rdbtool.serve.run import Served


@takes(selection=options.key_filter, given=source_options)
def serve(
    source: options.Source,
    port: Annotated[
        int | None, option("N", "Listen on this port of 127.0.0.1. Default: any free one.", min=0, max=65535)
    ] = None,
    unix_socket: Annotated[
        str | None, option("PATH", "Listen on this Unix socket instead, which only you can use.", "--socket")
    ] = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    selection: KeyFilter,
    given: Options,
) -> None:
    """Let Redis clients browse the data, read-only, with the clock stopped.

    It holds the data in memory, and runs until Ctrl-C.

    \b
    Examples:
      rdbtool serve dump.rdb --port 6390
      rdbtool serve /var/backups/redis --as-of '7d ago' --match 'cart:*'
    """
    if port is not None and unix_socket is not None:
        raise BadArgument("--port has no effect with --socket")
    from rdbtool.serve.run import listening, load_for_serving, url_of

    place = port or 0 if unix_socket is None else local_path(unix_socket, "--socket")
    given.offer("filters", selection)
    with listening(place) as listener:
        with (
            progress_bar("Loading", hidden=quiet) as on_progress,
            open_source(source, given, on_progress) as reader,
        ):
            served = load_for_serving(reader, selection)
        gc.freeze()  # A full collection would walk every key while clients wait.
        _end_on_signals(place)
        _announce(served, listener, url_of(listener), as_json=as_json, quiet=quiet)
        served.server.run(listener)


def _end_on_signals(place: int | Path) -> None:
    """Nothing needs saving. Ending at once also stops a script that loops, and spares freeing each key."""

    def end(*_: object) -> None:
        if isinstance(place, Path):
            with suppress(OSError):
                place.unlink()
        os._exit(0)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, end)


def _announce(served: "Served", listener: socket.socket, url: str, *, as_json: bool, quiet: bool) -> None:
    name = listener.getsockname()
    port = None if isinstance(name, str) else name[1]
    if not (as_json or quiet):
        flags = f"-p {port}" if port else f"-s {shlex.quote(name)}"
        show(
            [
                f"Serving {counted(served.keys, 'key')} of {printable(served.source)} at {printable(url)}",
                f"Nothing can be changed, and the clock stands at {moment_text(served.time_ms)}.",
                f"Browse with `redis-cli {printable(flags)}`, and stop with Ctrl-C.",
            ]
        )
    document = {"source": served.source, "url": url, "port": port, "keys": served.keys}
    document |= {"expired": served.expired, "time_ms": served.time_ms}
    finish(document | {"losses": [*map(loss_json, served.losses)]}, as_json=as_json)
    sys.stdout.flush()
