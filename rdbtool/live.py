"""A running server as a source."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from rdbkit.errors import BadArgument, Denied, Refused
from rdbkit.inputs import Input, OnProgress
from rdbkit.protocol.connection import Connection
from rdbkit.protocol.scan import scanned
from rdbkit.protocol.sync import SCAN_INSTEAD, request_snapshot
from rdbkit.rdb.facts import Facts
from rdbtool.access import Access
from rdbtool.notices import notify
from rdbtool.units import SECOND


@contextmanager
def open_live(url: str, access: Access, on_progress: OnProgress | None) -> Iterator[Input]:
    if db := access.address(url).db:
        notify(f"The address names database {db}, but all are read unless --db chooses.")
    with access.connection(url) as connection:
        if access.name is None and connection.info("cluster").get("cluster_enabled") == "1":
            notify(f"{connection.name} is one node of a cluster, and only its keys are read. See --cluster.")
        try:
            stream = snapshot_of(connection, access)
        except (Denied, Refused):
            if "sentinel" in map(connection.info("server").get, ("redis_mode", "server_mode")):
                hint = "Add --sentinel MASTER."
                raise BadArgument("this is a Sentinel", path=connection.name, hint=hint) from None
            raise
        yield Input(cast(io.BufferedIOBase, stream), connection.name, on_progress)


def snapshot_of(connection: Connection, access: Access) -> io.RawIOBase:
    if access.scans:
        notify(f"{connection.name} is read key by key, so this is no single point in time.")
        return scanned(connection)
    if not access.allows_disk_sync and (setting := connection.setting("repl-diskless-sync")) != b"yes":
        state = "cannot be confirmed to be" if setting is None else "is not"
        raise Refused(
            f"a sync {state} diskless, so the server could overwrite its own last dump",
            path=connection.name,
            hint=f"{SCAN_INSTEAD} Or set repl-diskless-sync yes, or add --allow-disk-sync.",
        )
    return request_snapshot(connection)


def snapshot_time_ms(facts: Facts, seeming_ms: int, ahead_ms: int | None) -> int:
    """By our clock. A sync can join a save that had begun earlier, and then only its second is known."""
    if ahead_ms is None or facts.created_at_ms is None:
        return seeming_ms
    return min(seeming_ms, facts.created_at_ms + SECOND - ahead_ms)
