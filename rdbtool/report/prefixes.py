"""Lists the patterns of a tree, and puts a star for the words that are too many to be anything but IDs."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import NamedTuple, TypeAlias, TypeVar

from rdbtool.report._prefixes import PrefixTree

# A label is a word, and the separator after it.
Label: TypeAlias = tuple[bytes, bytes]

Row = TypeVar("Row")

_STAR = b"*"
_CROWD, _LARGE_CROWD = 20, 256
# In a crowd, a word keeps its row unless it is tiny. In a large one, it also needs a share of some total.
_SHARE, _SHARE_AT_ROOT = 0.01, 0.001
_LEAST_KEYS, _LEAST_WEIGHT = 32, 256 << 10


class Prefix(NamedTuple):
    pattern: bytes  # This is a glob that --match accepts.
    keys: int
    weights: tuple[int, ...]


@dataclass(slots=True)
class _Node:
    own: tuple[int, ...]  # This is the count and the weights of the keys that end here.
    total: tuple[int, ...]  # This is the same for the keys here and below.
    has_overflowed: bool = False
    is_partial: bool = False  # Some of its keys may be counted under a star.
    children: dict[Label, "_Node"] = field(default_factory=dict)

    def absorb(self, other: "_Node") -> None:
        for one, another in ((self, other), (other, self)):
            for label in one.children.keys() - another.children.keys() if another.has_overflowed else ():
                one.children[label].is_partial = True
        self.own, self.total = _sum(self.own, other.own), _sum(self.total, other.total)
        self.has_overflowed |= other.has_overflowed
        self.is_partial |= other.is_partial
        for label, child in other.children.items():
            self.adopt(label, child)

    def adopt(self, label: Label, child: "_Node") -> None:
        if self.children.setdefault(label, child) is not child:
            self.children[label].absorb(child)


def patterns_of(tree: PrefixTree) -> list[Prefix]:
    """Every key is counted under exactly one pattern."""
    rows = list(tree.rows())
    nodes = [_Node(counts, counts, has_overflowed) for *_, has_overflowed, counts in rows]
    for index in range(len(rows) - 1, 0, -1):
        parent, word, separator, *_ = rows[index]
        if nodes[index].total[0]:
            nodes[parent].children[word, separator] = nodes[index]
            nodes[parent].total = _sum(nodes[parent].total, nodes[index].total)
    merged = {glob: counts for glob, counts in tree.given_rows() if counts[0]}
    joiners = re.escape(tree.rules.joiners)
    for pattern, counts in _patterns(nodes[0], b"", tree.rules.joiners):
        if joiners:
            pattern = re.sub(rb"(?<!\\)\*(?:[%b]+\*)+" % joiners, _STAR, pattern)
        merged[pattern] = _sum(merged[pattern], counts) if pattern in merged else counts
    return [Prefix(pattern, counts[0], counts[1:]) for pattern, counts in merged.items()]


def largest_changes(ranked: Sequence[Row], most: int, change_of: Callable[[Row], int]) -> list[Row]:
    """Keeps the order, and leaves out the smallest changes, so that a large loss is listed as a gain is."""
    places = sorted(range(len(ranked)), key=lambda place: -abs(change_of(ranked[place])))
    return [ranked[place] for place in sorted(places[:most])]


def _sum(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(add, a, b))


def _patterns(node: _Node, path: bytes, joiners: bytes) -> Iterator[tuple[bytes, tuple[int, ...]]]:
    if node.own[0]:  # Keys stop before their last word only when the tree had no room for the rest.
        yield path + _STAR, node.own
    if path:
        _fold_strays(node, joiners)
    _fold_crowd(node, is_root=not path)
    for (word, separator), child in node.children.items():
        if separator:
            yield from _patterns(child, path + word + separator, joiners)
        else:
            yield path + word, child.own


def _fold_strays(node: _Node, joiners: bytes) -> None:
    """A few random tokens among very many look like words by chance.

    Many names that go on after such a word, as in `user:ann:cart`, are a pattern of their own.
    """
    if (star := node.children.get((_STAR, b""))) is None:
        return
    most_keys = min(_SHARE * star.total[0], _LEAST_KEYS - 1)
    strays = {
        label: child.total
        for label, child in node.children.items()
        if label[0] != _STAR or (label[1] and label[1] in joiners)
        if child.total[0] <= most_keys and max(child.total) < _LEAST_WEIGHT
    }
    longer = [total for (_, separator), total in strays.items() if separator not in joiners]
    keys, *weights = reduce(_sum, longer) if longer else (0,)
    are_few = keys <= most_keys and max(weights, default=0) < _LEAST_WEIGHT
    for label in (label for label in strays if are_few or label[1] in joiners):
        star.own = star.total = _sum(star.total, node.children.pop(label).total)


def _fold_crowd(node: _Node, *, is_root: bool) -> None:
    words = [label for label in node.children if label[0] != _STAR]
    if len(words) <= (_LARGE_CROWD if is_root else _CROWD) and not node.has_overflowed:
        return
    is_large = node.has_overflowed or len(words) > _LARGE_CROWD
    share = (_SHARE_AT_ROOT if is_root else _SHARE) if is_large else 0
    least = [max(share * total, _LEAST_WEIGHT if at else _LEAST_KEYS) for at, total in enumerate(node.total)]
    for label in words:
        child = node.children[label]
        if child.is_partial or all(total < limit for total, limit in zip(child.total, least, strict=True)):
            node.adopt((_STAR, label[1]), node.children.pop(label))
