"""A running cluster as a source: its shards are fetched side by side, into a temporary set."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rdbkit.inputs import Input, OnProgress
from rdbtool.access import Access
from rdbtool.live import open_live


@contextmanager
def open_server_or_cluster(url: str, access: Access, on_progress: OnProgress | None) -> Iterator[Input]:
    """A server that is in no cluster is its own, so that one command can name both kinds."""
    if not (access.is_cluster and _is_in_cluster(url, access)):
        with open_live(url, access, on_progress) as source:
            yield source
        return
    from rdbtool.cluster.sets import open_set
    from rdbtool.cluster.snapshots import take_set

    with tempfile.TemporaryDirectory(prefix="rdbkit-") as name:
        found = take_set(url, access, Path(name), on_progress)
        with open_set(Path(name), found, access.address(url).name, on_progress) as source:
            yield source


def _is_in_cluster(url: str, access: Access) -> bool:
    from rdbtool.cluster.topology import is_cluster_node

    with access.connection(url) as connection:
        return is_cluster_node(connection)
