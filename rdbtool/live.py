"""A running server as a source."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from rdbkit.errors import Refused
from rdbkit.inputs import Input, OnProgress
from rdbkit.protocol.scan import Scan
from rdbkit.protocol.sync import SCAN_INSTEAD, Transfer
from rdbtool.access import Access
from rdbtool.notices import notify


@contextmanager
def open_live(url: str, access: Access, on_progress: OnProgress | None) -> Iterator[Input]:
    if db := access.address(url).db:
        notify(f"The address names database {db}, but all are read unless --db chooses.")
    with access.connection(url) as connection:
        if access.scans:
            notify(f"{connection.name} is read key by key, so this is no single point in time.")
        elif not access.allows_disk_sync and (setting := connection.setting("repl-diskless-sync")) != b"yes":
            state = "cannot be confirmed to be" if setting is None else "is not"
            raise Refused(
                f"a sync {state} diskless, so the server could overwrite its own last dump",
                path=connection.name,
                hint=f"{SCAN_INSTEAD} Or set repl-diskless-sync yes, or add --allow-disk-sync.",
            )
        stream = Scan(connection) if access.scans else Transfer(connection)
        yield Input(cast(io.BufferedIOBase, stream), connection.name, on_progress)
