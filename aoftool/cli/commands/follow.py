"""Defines `aoftool follow`."""

import signal
from typing import Annotated

import typer

from rdbkit.client.addresses import is_url
from rdbkit.errors import BadArgument
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import Section, option, switch, takes
from rdbtool.cli.framework.printing import print_json, warn
from rdbtool.cli.framework.source_options import Given, connection_options, log_options, memory_option
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import local_path
from rdbtool.common.units import HOUR, iso_text, now_ms, parse_duration_ms, parse_size
from rdbtool.data_directory.config import vocabulary_of
from rdbtool.live.servers import Server
from rdbtool.logs.replay.settings import USUAL_MAX_MEMORY

_USUAL_BASE_EVERY_MS = 6 * HOUR
_BASES_A_WINDOW = 4
_SEGMENT_SIZES = range(1 << 10, (1 << 30) + 1)


@takes(of_log=log_options, of_memory=memory_option, of_server=connection_options)
def follow(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server to follow, which may be a replica.")],
    directory: Annotated[
        str, typer.Argument(metavar="DIR", help="The archive's directory, new or existing.")
    ],
    retain: Annotated[
        str | None, option("DURATION", "Delete whatever is not needed to go back this far, such as 7d.")
    ] = None,
    base_every: Annotated[
        str | None,
        option(
            "DURATION",
            "Make a base snapshot this often, or never for 0. Default: 6h, or --retain / 4 if less.",
        ),
    ] = None,
    segment_size: Annotated[str, option("SIZE", "Close and compress a segment at this size.")] = "32mb",
    resync: Annotated[
        bool,
        switch("--resync", "Start with a new snapshot from the server. This leaves a gap in the archive."),
    ] = False,
    allow_disk_sync: Annotated[
        bool,
        switch(
            "--allow-disk-sync",
            "Take a snapshot even if the server then overwrites its dump.",
            Section.CONNECTION,
        ),
    ] = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    of_log: Given,
    of_memory: Given,
    of_server: Given,
) -> None:
    """Archive a server's writes as a replica, for point-in-time recovery.

    It runs until SIGTERM. The server needs no AOF. The other commands take the archive as their LOG, even
    while this one runs.

    \b
    Example:
      aoftool follow redis://localhost /var/backups/archive --retain 7d
      aoftool replay /var/backups/archive --until '10m ago' -o before.rdb
    """
    from aoftool.follow.archive_files import open_archive_files
    from aoftool.follow.link import Follower
    from aoftool.follow.maintenance import Schedule, maintained

    if not is_url(url):
        raise BadArgument(
            "give the server's address first, such as redis://localhost, and then the directory"
        )
    retain_ms = None if retain is None else parse_duration_ms(retain)
    usual_ms = min(
        _USUAL_BASE_EVERY_MS, (retain_ms or _USUAL_BASE_EVERY_MS * _BASES_A_WINDOW) // _BASES_A_WINDOW
    )
    if retain_ms == 0 or parse_size(segment_size) not in _SEGMENT_SIZES:
        raise BadArgument("--retain must be above 0, and --segment-size from 1kb to 1gb")
    base_every_ms = usual_ms if base_every is None else parse_duration_ms(base_every)
    given, path = Options(of_log | of_memory | of_server), local_path(directory, "DIR")
    schedule = Schedule(
        parse_size(segment_size), base_every_ms, retain_ms, given.take("--max-memory") or USUAL_MAX_MEMORY
    )
    vocabulary = vocabulary_of(given.take("--config"), given.take("--map-command"))
    server = Server.at(url, given)
    given.refuse_unused()

    def tell(event: str) -> None:
        if not quiet:
            warn(f"{iso_text(now_ms())} {printable(event)}")

    with open_archive_files(path) as store:
        follower = Follower(server, store, schedule, tell, allows_disk_sync=allow_disk_sync)
        follower.recover(resyncs=resync)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: follower.stop())
        with maintained(store, schedule, vocabulary, tell):
            follower.run()
    offset = follower.reached and follower.reached.position.offset
    tell(f"Stopped, after {counted(follower.commands, 'command')}.")
    if as_json:
        counts = {"commands": follower.commands, "bases": follower.bases, "offset": offset}
        print_json({"ok": True, "path": str(path), **counts})
