"""Finds a short series of edits between two lists, from a hash of each element."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeAlias

from rdbkit.rdb.read._packed import Packed
from rdbtool.diff._sieve import hashes_of, picked, unequal_positions

_ALIGNED_ELEMENTS = 1000  # Aligning takes quadratic time.
_HASH_BYTES = 8
_READ_AT_ONCE = 1 << 14

Edit: TypeAlias = tuple[int | None, int | None]  # An edit has a position in each list.
_Block: TypeAlias = tuple[range, range]  # The elements at these positions are compared in pairs.


class _Hashes:
    """Those of a long list lie in a temporary file."""

    def __init__(self, packed: Packed) -> None:
        self._body = hashes_of(packed)
        self.positions = range(len(self._body) // _HASH_BYTES)

    def at(self, positions: range) -> bytes:
        start, size = _HASH_BYTES * positions.start, _HASH_BYTES * len(positions)
        return (
            self._body[start : start + size]
            if isinstance(self._body, bytes)
            else self._body.read_at(start, size)
        )

    def offset_of(self, wanted: bytes, positions: range) -> int | None:
        for offset in range(0, len(positions), _READ_AT_ONCE):
            if (found := self.at(positions[offset : offset + _READ_AT_ONCE]).find(wanted)) >= 0:
                return offset + found // _HASH_BYTES
        return None


def list_edits(first: Packed, second: Packed) -> tuple[int, Iterator[Edit]]:
    """Returns the number of edits too. A push or a pop is one edit, although it moves everything after it."""
    a, b = _Hashes(first), _Hashes(second)

    def count(old: range, new: range) -> int:
        return sum(len(found) for _, found in _unequal(a, b, old, new)) + abs(len(old) - len(new))

    def edits(old: range, new: range) -> Iterator[Edit]:
        for offset, found in _unequal(a, b, old, new):
            yield from ((old[offset + at], new[offset + at]) for at in found)
        yield from ((each, None) for each in old[len(new) :])
        yield from ((None, each) for each in new[len(old) :])

    counted = ((sum(count(*block) for block in blocks), blocks) for blocks in _alignments(a, b))
    fewest, best = min(counted, key=lambda each: each[0])
    return fewest, chain.from_iterable(edits(*block) for block in best)


def elements_at(packed: Packed, positions: Iterable[int | None]) -> dict[int | None, bytes]:
    wanted = sorted(each for each in positions if each is not None)
    return dict(zip(wanted, picked(packed, wanted), strict=True)) if wanted else {}


def _unequal(
    a: _Hashes, b: _Hashes, old: range, new: range, *, backwards: bool = False
) -> Iterator[tuple[int, list[int]]]:
    """Yields the offset of each run of pairs that has unequal ones, and their offsets within it."""
    for offset in range(0, min(len(old), len(new)), _READ_AT_ONCE)[:: -1 if backwards else 1]:
        run = slice(offset, offset + _READ_AT_ONCE)
        if found := unequal_positions(a.at(old[run]), b.at(new[run])):
            yield offset, found


def _without_common_ends(a: _Hashes, b: _Hashes) -> _Block:
    old, new = a.positions, b.positions
    start = next((offset + found[0] for offset, found in _unequal(a, b, old, new)), min(len(old), len(new)))
    paired = min(len(old), len(new)) - start
    ends = _unequal(a, b, old[len(old) - paired :], new[len(new) - paired :], backwards=True)
    shared_end = paired - next((offset + found[-1] + 1 for offset, found in ends), 0)
    return old[start : len(old) - shared_end], new[start : len(new) - shared_end]


def _alignments(a: _Hashes, b: _Hashes) -> Iterator[list[_Block]]:
    old, new = _without_common_ends(a, b)
    yield [(old, new)]
    if not (old and new) or len(old) == len(new) == 1:
        return
    if len(old) + len(new) <= 2 * _ALIGNED_ELEMENTS:
        from difflib import SequenceMatcher

        blocks = SequenceMatcher(None, array("Q", a.at(old)), array("Q", b.at(new))).get_opcodes()
        yield [(old[i:i_end], new[j:j_end]) for _, i, i_end, j, j_end in blocks]
        return
    # The list may be a long queue, popped at one end and pushed at the other.
    if (gone := a.offset_of(b.at(new[:1]), a.positions[old.start :])) is not None:
        yield [(old[:gone], new[:0]), (old[gone:], new)]
    if (come := b.offset_of(a.at(old[:1]), b.positions[new.start :])) is not None:
        yield [(old[:0], new[:come]), (old, new[come:])]
