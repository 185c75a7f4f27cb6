"""Defines `aoftool follow`."""

from typing import Annotated

from rdbkit.client.addresses import is_url
from rdbkit.errors import BadArgument
from rdbkit.io.encryption import recipients_of
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.backup_options import EncryptTo
from rdbtool.cli.framework.declaring import Section, argument, option, switch, takes
from rdbtool.cli.framework.printing import print_json, warn
from rdbtool.cli.framework.source_options import Given, cluster_options, log_options, memory_option
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import keep_clear_of_sources, local_path, store_named
from rdbtool.common.units import HOUR, iso_text, now_ms, parse_duration_ms, parse_size
from rdbtool.data_directory.config import vocabulary_of
from rdbtool.live.servers import Server
from rdbtool.logs.replay.settings import USUAL_MAX_MEMORY

_USUAL_BASE_EVERY_MS = 6 * HOUR
_BASES_A_WINDOW = 4
_SEGMENT_SIZES = range(1 << 10, (1 << 30) + 1)


@takes(of_log=log_options, of_memory=memory_option, of_server=cluster_options)
def follow(
    url: Annotated[str, argument("URL", "The server to follow, which may be a replica.")],
    directory: Annotated[str, argument("DIR", "The archive's directory, new or existing.")],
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
    copy_to: Annotated[
        str | None,
        option(
            "STORE", "Keep a copy, at most 10 s behind, in a directory or an s3://, gs:// or az:// prefix."
        ),
    ] = None,
    encrypt_to: EncryptTo = None,
    metrics: Annotated[
        str | None, option("FILE", "Keep Prometheus metrics in FILE, rewritten every 2 s.")
    ] = None,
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
    Examples:
      aoftool follow redis://localhost /var/backups/archive --retain 7d
      aoftool follow redis://node1 archive --cluster --copy-to s3://bucket/live --encrypt-to keys.txt
      aoftool replay /var/backups/archive --until '10m ago' -o before.rdb
    """
    from aoftool.follow.maintenance import Schedule
    from aoftool.follow.run import Plan, follow_server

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
    is_cluster, server = given.take("--cluster"), Server.at(url, given)
    if given.peek("--identity"):
        raise BadArgument("--identity has no effect here", hint="A follower needs only the public key.")
    given.refuse_unused()
    copy = None if copy_to is None else store_named(copy_to, "--copy-to")
    if copy is not None:
        keep_clear_of_sources(copy.locate(), [directory])
    plan = Plan(
        server,
        path,
        schedule,
        vocabulary,
        recipients_of(encrypt_to),
        copy,
        shared.metrics_path(metrics, directory),
        resyncs=resync,
        allows_disk_sync=allow_disk_sync,
    )

    def tell(event: str) -> None:
        if not quiet:
            warn(f"{iso_text(now_ms())} {printable(event)}")

    if is_cluster:
        from aoftool.follow.cluster.run import follow_cluster

        totals = follow_cluster(plan, tell)
    else:
        totals = follow_server(plan, tell)
    tell(f"Stopped, after {counted(totals.commands, 'command')}.")
    if as_json:
        print_json({"ok": True, "path": str(path), **totals._asdict()})
