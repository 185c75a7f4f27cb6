"""Checks a cluster node's nodes.conf, and the slots of the node's keys against it."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rdbkit.protocol._slots import SLOTS, slot_of
from rdbkit.rdb.read._records import Record
from rdbkit.text import counted
from rdbtool.cluster._placement import Placement
from rdbtool.cluster.topology import slot_ranges
from rdbtool.convert.slots import label
from rdbtool.data_directory.nodes import foreign_slots, read_nodes
from rdbtool.doctor import fixes
from rdbtool.doctor.findings import Finding
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding
from rdbtool.doctor.setup import Setup

_NEW_NODE = (
    "The node then has a new ID and knows no other node, until `CLUSTER MEET` joins it to its cluster."
)


class Membership(NamedTuple):
    findings: list[Finding]
    is_replica: bool = False
    foreign_slots: frozenset[int] = frozenset()


def check_cluster_file(setup: Setup, fix: Fixes) -> Membership:
    path = setup.settings.cluster_file
    if not (setup.settings.is_cluster and os.path.isfile(path) and os.access(path, os.R_OK)):
        return Membership([])
    nodes, bad_lines = read_nodes(path)
    myself = next((each for each in nodes if each.is_myself), None)
    if myself is not None and not bad_lines:
        return Membership([], myself.is_replica, foreign_slots(nodes))
    is_empty = not path.stat().st_size
    if is_empty:
        message = f"{path.name} is empty, so the node would start without its ID, its slots and its peers."
    elif bad_lines:
        message = f"The server cannot read line {bad_lines[0]} of {path.name}."
    else:
        message = f"{path.name} has no line for the node itself."
    if spare := _whole_copy_of(path):
        command, advice = (
            fix.filter_files({path: ["cat", str(spare)]}),
            f"The command puts {spare.name} in its place.",
        )
    elif myself is not None:
        command = fix.filter_files({path: ["sed", ";".join(f"{number}d" for number in bad_lines)]})
        advice = "The command removes such lines. The node keeps its ID, and learns the rest from its peers."
    else:
        command = fix.set_aside(path)
        advice = f"Put a copy back if there is one. The command moves the file away. {_NEW_NODE}"
    return Membership([Finding("cluster_config", f"{message} {advice}", (command,), not is_empty)])


def check_slots(
    loaded: Holding, foreign: frozenset[int], setup: Setup, fix: Fixes
) -> tuple[list[Finding], int]:
    """Also returns the number of keys that the server would delete. It claims any slot that has no owner."""
    if not foreign or loaded.reader is None:
        return [], 0
    own = sorted({*range(SLOTS)} - foreign)
    loaded.reader.again().visit(placement := Placement(own, ()))
    keys = sum(
        isinstance(each, Record)
        and slot_of(each.key) in foreign
        and (each.expires_at_ms or setup.now_ms) >= setup.now_ms
        for batch in (loaded.reader.again().batches() if placement.foreign_keys else ())
        for each in batch
    )
    if not keys:
        return [], 0
    deletes = setup.release.since((8, 4), valkey=True)
    outcome = "delete them as it starts" if deletes else "hold them, but no client could reach them"
    message = (
        f"{loaded.path.name} has {counted(keys, 'key')} in slots that belong to "
        f"other nodes. The server would {outcome}. The command installs only this node's keys, and keeps the "
        "old files, from which `rdbtool replay` can load the others."
    )
    ranges = label(slot_ranges(own))
    command = fix.rebuild(loaded, flags=fixes.keeping_slots(ranges) if own else fixes.NO_KEYS)
    return [Finding("foreign_slots", message, (command,))], keys if deletes else 0


def _whole_copy_of(path: Path) -> Path | None:
    """A server writes the file under a temporary name first, and ends it with its `vars` line."""
    with suppress(OSError):
        copies = [each for each in path.parent.iterdir() if each.name.startswith(f"{path.name}.tmp-")]
        for copy in sorted(copies, key=os.path.getmtime, reverse=True):
            nodes, bad_lines = read_nodes(copy)
            is_ended = re.search(rb"\nvars .*\n\Z", copy.read_bytes())
            if is_ended and not bad_lines and any(each.is_myself for each in nodes):
                return copy
    return None
