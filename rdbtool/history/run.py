"""Chooses how to find a key's versions in a source."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rdbkit.errors import BadArgument
from rdbtool.history.clusters import joined_history
from rdbtool.history.snapshots import history_in_backups, history_in_dump
from rdbtool.history.versions import History, Query
from rdbtool.sources.backups import BackupDirectory
from rdbtool.sources.base import ShardedSource, Source
from rdbtool.sources.directories import DataDirectory
from rdbtool.sources.logs import LogSource


@contextmanager
def history_of(source: Source, query: Query) -> Iterator[History]:
    with tempfile.TemporaryDirectory(prefix="rdbkit-") as scratch:
        yield _history_of(source, query, Path(scratch))


def _history_of(source: Source, query: Query, scratch: Path) -> History:
    if isinstance(source, BackupDirectory):
        return history_in_backups(source, query, scratch)
    if isinstance(source, DataDirectory):
        source = source.current()
    if isinstance(source, LogSource):
        from rdbtool.history.logs import history_in_log  # Only a replay must wait for the server's core.

        if isinstance(source, ShardedSource):
            with source.open_shards() as archives:
                return joined_history(
                    [history_in_log(each, query, source.settings, scratch) for each in archives.values()]
                )
        with source.open_log() as log:
            return history_in_log(log, query, source.settings, scratch)
    if query.has_period:
        raise BadArgument(f"a period has no effect on {source}, and holds one moment only")
    return history_in_dump(source, query)
