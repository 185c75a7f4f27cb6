"""Checks the keys that go into a cluster node's directory against the slots in its nodes.conf."""

import os
from collections import Counter
from pathlib import Path

from rdbkit.errors import Refused
from rdbkit.io.inputs import open_input
from rdbkit.protocol._slots import slot_of
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.common.notices import notify
from rdbtool.data_directory.nodes import foreign_slots, read_nodes
from rdbtool.restore.layout import Layout


def check_slots(dump: Path, layout: Layout) -> None:
    """A node deletes or hides the keys of other nodes' slots, so the wrong shard would leave it empty."""
    values = layout.config.values if layout.config else {}
    path = layout.directory / values.get("cluster-config-file", "nodes.conf")
    if values.get("cluster-enabled", "").lower() == "no" or not os.access(path, os.R_OK):
        return
    if not (foreign := foreign_slots(read_nodes(path)[0])):
        return
    with open_input(dump) as opened:
        records = (each for batch in Reader(opened).batches() for each in batch if isinstance(each, Record))
        is_foreign = Counter(slot_of(each.key) in foreign for each in records)
    keys = f"{counted(is_foreign[True], 'key')} in slots that {path.name} gives to other nodes"
    if is_foreign[True] and not is_foreign[False]:
        hint = f"Restore this node's own shard. If the node is to start anew, move {path.name} away."
        raise Refused(f"the source has only {keys}", path=str(layout.directory), hint=hint)
    if is_foreign[True]:
        notify(f"The source has {keys}. The server will delete or hide those.")
