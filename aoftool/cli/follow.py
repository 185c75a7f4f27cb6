"""aoftool follow"""

import signal
from pathlib import Path
from typing import Annotated

import typer

from aoftool.cli import options
from rdbkit.errors import BadArgument
from rdbkit.protocol.addresses import is_url
from rdbkit.text import counted, printable
from rdbtool.access import Access
from rdbtool.cli import options as shared
from rdbtool.cli.groups import connection_access, option, takes
from rdbtool.cli.output import print_json, warn
from rdbtool.units import HOUR, iso_text, now_ms, parse_duration_ms, parse_size

_USUAL_BASE_EVERY_MS = 6 * HOUR
_BASES_A_WINDOW = 4
_SEGMENT_SIZES = range(1 << 10, (1 << 30) + 1)


@takes(access=connection_access)
def follow(
    url: Annotated[str, typer.Argument(metavar="URL", help="The server; a replica will do.")],
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The archive, new or to go on with.")],
    retain: Annotated[
        str | None, option("DURATION", "Prune all that is not needed to go back this far, such as 7d.")
    ] = None,
    base_every: Annotated[
        str | None, option("DURATION", "Make a base this often; 0 for never. Default: 6h, or --retain / 4.")
    ] = None,
    segment_size: Annotated[str, option("SIZE", "Close and compress a segment at this size.")] = "32mb",
    resync: Annotated[
        bool, typer.Option("--resync", help="Begin with a new base from the server, after a gap.")
    ] = False,
    map_commands: options.MapCommands = None,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    access: Access,
) -> None:
    """Archive a server as a replica would, until SIGTERM, to recover any moment later.

    The server needs no AOF. The archive is a LOG for the other commands, also meanwhile.

    \b
    Example:
      aoftool follow redis://localhost /var/backups/archive --retain 7d
      aoftool replay /var/backups/archive --until '10m ago' -o before.rdb
    """
    from aoftool.follow.link import Follower
    from aoftool.follow.store import open_store
    from aoftool.follow.upkeep import Schedule, kept_up

    if is_url(str(directory)) or not is_url(url):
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
    schedule = Schedule(parse_size(segment_size), base_every_ms, retain_ms)
    vocabulary, _ = options.vocabulary_of(map_commands, ()), access.address(url)

    def tell(event: str) -> None:
        if not quiet:
            warn(f"{iso_text(now_ms())} {printable(event)}")

    with open_store(directory) as store:
        follower = Follower(url, access, store, schedule, tell)
        follower.recover(resyncs=resync)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: follower.stop())
        with kept_up(store, schedule, vocabulary, tell):
            follower.run()
    offset = follower.reached and follower.reached.position.offset
    tell(f"Stopped, after {counted(follower.commands, 'command')}.")
    if as_json:
        counts = {"commands": follower.commands, "bases": follower.bases, "offset": offset}
        print_json({"ok": True, "path": str(directory), **counts})
