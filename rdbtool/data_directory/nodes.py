"""Reads a cluster node's nodes.conf as a real server would."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rdbkit.errors import BadArgument
from rdbtool.convert.slots import parse_ranges

_FLAGS = "myself master primary slave replica fail? fail handshake noaddr nofailover noflags"
_NODE = re.compile(
    r"[0-9a-z]{40} \S*:\S+ (?P<flags>\S+) (?:-|[0-9a-z]{40}) \d+ \d+ \d+ \S+(?P<slots>(?: +\S+)*)"
)
_MOVING = re.compile(r"\[(\d{1,5})-([<>])-[0-9a-z]{40}\]")


class Node(NamedTuple):
    is_myself: bool
    is_replica: bool
    slots: set[int]


def foreign_slots(nodes: Sequence[Node]) -> frozenset[int]:
    """Returns the slots of the other nodes. A replica gets its master's keys, so it has none."""
    myself = next((each for each in nodes if each.is_myself), None)
    if myself is None or myself.is_replica:
        return frozenset()
    return frozenset[int]().union(*(each.slots for each in nodes)) - myself.slots


def read_nodes(path: Path) -> tuple[list[Node], list[int]]:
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
