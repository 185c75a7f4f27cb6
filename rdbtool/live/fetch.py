"""Asks a running server for its data."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from rdbkit.client.connection import Connection
from rdbkit.client.scan import Scan
from rdbkit.client.sync import Transfer, announce_snapshot, request_snapshot
from rdbkit.errors import Denied, Refused
from rdbkit.io.inputs import Input, OnProgress
from rdbkit.rdb.read.facts import Facts
from rdbtool.common.endpoints import option
from rdbtool.common.notices import notify
from rdbtool.common.units import SECOND
from rdbtool.live.disk_syncs import DISK, DISKLESS, GRANT, USE_DISKLESS, LastCopy, protect_dump, sync_kind
from rdbtool.live.servers import Server


@dataclass(frozen=True)
class LiveServer(Server):
    scans: bool = option("--scan", default=False)
    allows_disk_sync: bool = option("--allow-disk-sync", default=False)
    reads_replicas: bool = option("--from-replicas", default=False)

    # A backup sets this to what it knows about each server, by the server's name.
    last_copies: Mapping[str, LastCopy] | None = field(default=None, kw_only=True, repr=False)

    def snapshot(self, connection: Connection) -> io.RawIOBase:
        if self.scans:
            scan = Scan(connection, self.dial)
            notify(f"{connection.name} is read key by key, so this is no single point in time.")
            if scan.touches_keys:
                notify(f"{connection.name} gives us no CLIENT NO-TOUCH, so each key counts as used just now.")
            return scan.stream()
        try:
            return self._sync(connection)
        except (Denied, Refused) as error:
            if error.remedy != "password":
                error.remedy = "scan" if isinstance(error, Denied) else "disk_sync_or_scan"
            raise

    def _sync(self, connection: Connection) -> Transfer:
        takes_eof = announce_snapshot(connection)
        is_safe = self.allows_disk_sync or self._protect_dump(connection, takes_eof=takes_eof)
        transfer = request_snapshot(connection)
        if not (is_safe or transfer.is_diskless):
            notify(
                f"The server overwrote its own dump for this, so the next backup must check first. {GRANT}"
            )
        return transfer

    def _protect_dump(self, connection: Connection, *, takes_eof: bool) -> bool:
        if self.last_copies is not None:
            last = self.last_copies.get(self.name, LastCopy())
            return protect_dump(connection, last, takes_eof=takes_eof)
        if (kind := sync_kind(connection, takes_eof=takes_eof)) != DISKLESS:
            state = "cannot be confirmed to be" if kind is None else "is not"
            cause = f"a sync {state} diskless, so the server could overwrite its own last dump"
            raise Refused(cause, path=connection.name, hint=USE_DISKLESS)
        return True


class Received(Input):
    """Reads a server's snapshot as it arrives. `sync` is the kind of sync, or None for a scan."""

    def __init__(self, stream: io.RawIOBase, name: str, on_progress: OnProgress | None = None) -> None:
        super().__init__(cast(io.BufferedIOBase, stream), name, on_progress)
        self.sync = (DISKLESS if stream.is_diskless else DISK) if isinstance(stream, Transfer) else None


def snapshot_time_ms(facts: Facts, seeming_ms: int, ahead_ms: int | None) -> int:
    """Returns the time by our clock.

    A sync can join a save that began earlier; then only its second is known.
    """
    if ahead_ms is None or facts.created_at_ms is None:
        return seeming_ms
    return min(seeming_ms, facts.created_at_ms + SECOND - ahead_ms)
