"""Reads a running server, or its whole cluster, as a source."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from rdbkit.errors import BadArgument, Denied, Refused
from rdbkit.io.encryption import new_key_pair
from rdbkit.io.inputs import Input
from rdbkit.io.stores import LocalStore
from rdbkit.rdb.read.reader import Reader
from rdbkit.stored.writing import Packing
from rdbtool.cluster.shard_sets import SetFolder, ShardSet, open_set
from rdbtool.cluster.topology import is_cluster_node
from rdbtool.common.endpoints import option
from rdbtool.common.notices import notify
from rdbtool.live.fetch import LiveServer, Received
from rdbtool.sources.base import Source


@dataclass(frozen=True)
class ServerSource(LiveServer, Source):
    is_cluster: bool = option("--cluster", default=False)
    is_one_node_meant: bool = field(default=False, kw_only=True)
    are_all_databases_meant: bool = field(default=False, kw_only=True)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        if (db := self.address.db) and not self.are_all_databases_meant:
            cause = f"the address names database {db}, but a snapshot holds all of them"
            raise BadArgument(
                cause,
                path=self.name,
                hint="Leave the number out of the address.",
                remedy=f"choose_database {db}",
            )
        with self._open_input() as opened:
            yield Reader(opened)

    def _open_input(self) -> AbstractContextManager[Input]:
        """A standalone server counts as its own cluster, so that one command can name both kinds."""
        if self.is_cluster:
            with self.connection() as connection:
                if is_cluster_node(connection):
                    return self._open_cluster()
        return self._open_server()

    @contextmanager
    def _open_server(self) -> Iterator[Input]:
        with self.connection() as connection:
            if not self.is_one_node_meant and connection.info("cluster").get("cluster_enabled") == "1":
                notify(f"{self.name} is one node of a cluster, and only its keys are read.", "whole_cluster")
            try:
                stream = self.snapshot(connection)
            except (Denied, Refused):
                if "sentinel" in map(connection.info("server").get, ("redis_mode", "server_mode")):
                    raise BadArgument("this is a Sentinel", path=self.name, remedy="sentinel") from None
                raise
            yield Received(stream, self.name, self.on_progress)

    @contextmanager
    def _open_cluster(self) -> Iterator[Input]:
        with self.fetched_set(is_hidden=False) as (_, opened):
            yield opened

    @contextmanager
    def fetched_set(self, *, is_hidden: bool) -> Iterator[tuple[ShardSet, Input]]:
        """Fetches the shards in parallel into a temporary set, which is encrypted if it `is_hidden`."""
        import tempfile

        from rdbtool.cluster.snapshots import take_set

        keys = dict([new_key_pair()] if is_hidden else [])
        with tempfile.TemporaryDirectory(prefix="rdbkit-") as name:
            folder = SetFolder(LocalStore(Path(name)))
            found = take_set(self.without_progress(), folder, Packing(recipients=(*keys,)), self.on_progress)
            files = [each.trusted() for each in folder.shard_files(found, [*keys.values()])]
            with open_set(found, files, self.name, self.on_progress) as opened:
                yield found, opened

    def without_progress(self) -> "ServerSource":
        """Returns a copy that can be sent to another process."""
        return replace(self, on_progress=None)
