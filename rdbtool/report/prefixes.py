"""Turns a tree of key segments into patterns such as `user:*:profile`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import add
from typing import NamedTuple, TypeAlias

from rdbtool.report._prefixes import PrefixTree

# A label is a name, or None for a wildcard, and the separator after it.
Label: TypeAlias = tuple[bytes | None, bytes]

_CROWDED_ROOT = 256


class Prefix(NamedTuple):
    pattern: bytes  # This is a glob that --match accepts.
    keys: int
    weights: tuple[int, ...]


@dataclass(slots=True)
class _Node:
    own: tuple[int, ...] = (0, 0, 0, 0)  # This is the count and the weights of the keys that end here.
    keys: int = 0  # This counts the keys here and below.
    children: dict[Label, "_Node"] = field(default_factory=dict)

    def absorb(self, other: "_Node") -> None:
        self.own = tuple(map(add, self.own, other.own))
        self.keys += other.keys
        for label, child in other.children.items():
            if label in self.children:
                self.children[label].absorb(child)
            else:
                self.children[label] = child


def patterns_of(tree: PrefixTree) -> list[Prefix]:
    """Every key is counted under exactly one pattern."""
    rows = list(tree.rows())
    nodes = [_Node(counts, counts[0]) for *_, counts in rows]
    for index in range(len(rows) - 1, 0, -1):
        parent, name, separator, _ = rows[index]
        nodes[parent].children[name, separator] = nodes[index]
        nodes[parent].keys += nodes[index].keys
    merged: dict[bytes, tuple[int, ...]] = {}
    for pattern, counts in _patterns(nodes[0], b"", is_root=True):
        merged[pattern] = tuple(map(add, counts, merged.get(pattern, _Node().own)))
    return [Prefix(pattern, counts[0], counts[1:]) for pattern, counts in merged.items()]


def _patterns(node: _Node, path: bytes, *, is_root: bool = False) -> Iterator[tuple[bytes, tuple[int, ...]]]:
    _fold_ids(node, is_root=is_root)
    for (name, separator), child in node.children.items():
        below = path + (b"*" if name is None else re.sub(rb"([*?\[\\])", rb"\\\1", name)) + separator
        if child.own[0]:
            # Keys stop at a separator only when the tree had no room for the rest of them.
            yield below + b"*" if separator else below, child.own
        yield from _patterns(child, below)
    if is_root and node.own[0]:
        yield b"*", node.own


def _fold_ids(node: _Node, *, is_root: bool) -> None:
    """Merges names under a wildcard if they look like IDs, with more names than keys per name."""
    for separator in {separator for _, separator in node.children}:
        names = [label for label in node.children if label[0] is not None and label[1] == separator]
        wildcards = 1 if (None, separator) in node.children else 0
        if is_root and len(names) < _CROWDED_ROOT:
            # A first segment is a namespace however small, unless it is the whole key.
            ids = [label for label in names if not separator and not node.children[label].children]
        else:
            ids = [label for label in names if node.children[label].keys < len(names) + wildcards]
        if len(ids) + wildcards >= 2:
            for label in ids:
                node.children.setdefault((None, separator), _Node()).absorb(node.children.pop(label))
