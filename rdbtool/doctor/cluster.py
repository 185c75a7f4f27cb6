"""Checks a cluster node's nodes.conf, and the slots of the node's keys against it."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rdbkit.errors import BadArgument
from rdbkit.protocol._slots import SLOTS, slot_of
from rdbkit.rdb.read._records import Record
from rdbkit.text import counted
from rdbtool.cluster._placement import Placement
from rdbtool.cluster.topology import slot_ranges
from rdbtool.convert.slots import label, parse_ranges
from rdbtool.doctor import fixes
from rdbtool.doctor.findings import Finding
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding
from rdbtool.doctor.setup import Setup

_FLAGS = "myself master primary slave replica fail? fail handshake noaddr nofailover noflags"
_NODE = re.compile(
    r"[0-9a-z]{40} \S*:\S+ (?P<flags>\S+) (?:-|[0-9a-z]{40}) \d+ \d+ \d+ \S+(?P<slots>(?: +\S+)*)"
)
_MOVING = re.compile(r"\[(\d{1,5})-([<>])-[0-9a-z]{40}\]")
_NEW_NODE = (
    "The node then has a new ID and knows no other node, until `CLUSTER MEET` joins it to its cluster."
)


class Node(NamedTuple):
    is_myself: bool
    is_replica: bool
    slots: set[int]


class Membership(NamedTuple):
    findings: list[Finding]
    is_replica: bool = False
    foreign_slots: frozenset[int] = frozenset()


def check_cluster_file(setup: Setup, fix: Fixes) -> Membership:
    path = setup.settings.cluster_file
    if not (setup.settings.is_cluster and os.path.isfile(path) and os.access(path, os.R_OK)):
        return Membership([])
    nodes, bad_lines = _read(path)
    myself = next((each for each in nodes if each.is_myself), None)
    if myself is not None and not bad_lines:
        foreign = frozenset[int]().union(*(each.slots for each in nodes)) - myself.slots
        return Membership([], myself.is_replica, frozenset() if myself.is_replica else foreign)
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


def _read(path: Path) -> tuple[list[Node], list[int]]:
    """Returns the nodes, and the numbers of the lines that a server refuses."""
    nodes, bad_lines = [], []
    for number, line in enumerate(path.read_bytes().decode("latin-1").split("\n"), 1):
        if not (text := line.partition("\0")[0].strip()):
            continue
        if text.split()[0] == "vars" and len(text.split()) % 2:
            continue
        if node := _node(text):
            nodes.append(node)
        else:
            bad_lines.append(number)
    return nodes, bad_lines


def _node(line: str) -> Node | None:
    if (found := _NODE.fullmatch(line)) is None or not (flags := {*found["flags"].split(",")}) <= {
        *_FLAGS.split()
    }:
        return None
    slots = set[int]()
    for word in found["slots"].split():
        if moving := _MOVING.fullmatch(word):  # A node keeps the keys of a slot that it is importing.
            slots.add(int(moving[1]))
            continue
        try:
            slots.update(*parse_ranges(word))
        except BadArgument:
            return None
    return Node("myself" in flags, bool(flags & {"slave", "replica"}), slots)


def _whole_copy_of(path: Path) -> Path | None:
    """A server writes the file under a temporary name first, and ends it with its `vars` line."""
    with suppress(OSError):
        copies = [each for each in path.parent.iterdir() if each.name.startswith(f"{path.name}.tmp-")]
        for copy in sorted(copies, key=os.path.getmtime, reverse=True):
            nodes, bad_lines = _read(copy)
            is_ended = re.search(rb"\nvars .*\n\Z", copy.read_bytes())
            if is_ended and not bad_lines and any(each.is_myself for each in nodes):
                return copy
    return None
