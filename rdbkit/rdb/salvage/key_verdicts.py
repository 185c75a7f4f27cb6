"""Decides which keys are kept, and which are suspects and why."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum

from rdbkit.damage.ranges import read_range
from rdbkit.rdb.salvage.key_databases import Layout
from rdbkit.rdb.salvage.nested_dumps import Islands
from rdbkit.rdb.salvage.record_runs import Survey

_NEAR_KEYS = 4


class KeyVerdict(IntEnum):
    KEPT = 0
    EDGE = 1  # The key is beside a hole.
    NESTED = 2
    CONFLICT = 3
    STRAY = 4  # The key is in a block that was copied from elsewhere in the file.
    COPY = 5  # An identical key is kept, so this copy is not a suspect.
    ISLAND = 6  # The key may be part of a dump inside a value.
    GARBLED = 7  # Damage in a compressed file may have changed the key.


class KeyVerdicts:
    def __init__(self, survey: Survey, foreign_blocks: Sequence[range], garbled: Sequence[range]) -> None:
        self._survey, self.layout = survey, Layout(survey, foreign_blocks, garbled)
        if (island := self.layout.interrupting_piece()) is not None:
            island.is_nested = True
            self.layout = Layout(survey, foreign_blocks, garbled)
        islands = Islands(survey, self.layout)
        undecided = islands.undecided()
        self._unplaced = [
            (key_range.keys, section.db)
            for section in self.layout.sections
            for key_range in section.key_ranges
            if key_range.piece in undecided
        ]
        for piece in undecided:
            piece.is_nested = True
        if undecided:
            self.layout = Layout(survey, foreign_blocks, garbled)
        index, layout = survey.index, self.layout
        self.of = bytearray([KeyVerdict.EDGE]) * len(index)
        runs, before = index.repeats(layout.placed()), list(layout.placed())
        layout.weigh_hints([range(later, later + count) for _, later, count in runs if count > 1])
        for piece in survey.pieces:
            self._set(
                *((piece.keys, KeyVerdict.NESTED) if piece.is_nested else (piece.trusted, KeyVerdict.KEPT))
            )
        for keys in (*(piece.keys for piece in undecided), *islands.foreign_starts.values()):
            self._set(keys, KeyVerdict.ISLAND)
        for keys in map(self._keys_in, foreign_blocks):
            self._doubt_edges(keys)
            self._set(keys, KeyVerdict.STRAY)
        for keys in map(self._keys_in, garbled):
            self._set(keys, KeyVerdict.GARBLED)
        if runs := runs if before == list(layout.placed()) else index.repeats(layout.placed()):
            self._settle_all(runs)

    def placed(self) -> list[tuple[range, int]]:
        """Returns runs of keys with their databases, in order. An island gets its apparent database."""
        return sorted([*self.layout.placed(), *self._unplaced], key=lambda each: each[0].start)

    def kept_in(self, keys: range) -> Iterator[range]:
        return (range(*found.span()) for found in re.compile(b"\0+").finditer(self.of, keys.start, keys.stop))

    def not_kept(self) -> Iterator[tuple[int, KeyVerdict]]:
        return ((found.start(), KeyVerdict(found[0][0])) for found in re.finditer(b"[^\0]", self.of))

    def _keys_in(self, span: range) -> range:
        """Returns the keys that overlap `span`. A wrong length can overlap later pieces, so all are tried."""
        index, found = self._survey.index, list[int]()
        for piece in self._survey.pieces:
            if piece.start < span.stop and span.start < piece.stop:
                first = bisect_left(piece.keys, span.start + 1, key=lambda number: index.span(number).stop)
                stop = bisect_left(piece.keys, span.stop, key=lambda number: index.span(number).start)
                found += (piece.keys.start + first, piece.keys.start + stop)
        return range(min(found), max(found)) if found else range(0)

    def _set(self, keys: range, verdict: KeyVerdict) -> None:
        self.of[keys.start : keys.stop] = bytes([verdict]) * len(keys)

    def _doubt_edges(self, keys: range) -> None:
        survey = self._survey
        for number in (
            *range(survey.before(keys.start, 0), keys.start),
            *range(keys.stop, survey.after(keys.stop, len(self.of))),
        ):
            self.of[number] = self.of[number] or KeyVerdict.EDGE

    def _settle_all(self, runs: list[tuple[int, int, int]]) -> None:
        doubted, edges = bytes(self.of), list[range]()
        copies = Counter(earlier for earlier, _, _ in runs)
        for earlier, later, count in runs:
            if (
                copies[earlier] > 1 and count == 1 and not self._survey.is_vouched
            ):  # A run of one repeated byte parses like this.
                self.of[earlier], self.of[later] = KeyVerdict.CONFLICT, KeyVerdict.COPY
                edges += (range(earlier, earlier + 1), range(later, later + 1))
                continue
            sides = [range(start, start + count) for start in (earlier, later)]
            damaged = [
                side
                for side in sides
                if any(doubted[max(side.start - _NEAR_KEYS, 0) : side.stop + _NEAR_KEYS])
            ]
            is_known = len(damaged) == 1  # It is known which of the two is out of place.
            original, copy = sides[::-1] if damaged == sides[:1] else sides
            for pair in zip(original, copy, strict=True):
                self._settle(*pair, is_known=is_known)
            if not self._survey.is_vouched and (count > 1 or not damaged):
                edges += damaged or sides
        for side in edges:
            self._doubt_edges(side)
        kept = ((each, db) for keys, db in self.layout.placed() for each in self.kept_in(keys))
        # These keys have more than two copies.
        for earlier, later, count in self._survey.index.repeats(kept):
            for start in (earlier, later):
                self._set(range(start, start + count), KeyVerdict.CONFLICT)

    def _settle(self, original: int, copy: int, *, is_known: bool) -> None:
        verdicts, index, source = self.of, self._survey.index, self._survey.probe.source
        first, second = index.span(original), index.span(copy)
        if len(first) == len(second) and read_range(source, first.start, first.stop) == read_range(
            source, second.start, second.stop
        ):
            verdicts[original if verdicts[original] and not verdicts[copy] and not is_known else copy] = (
                KeyVerdict.COPY
            )
        elif is_known:
            verdicts[copy] = verdicts[copy] or KeyVerdict.CONFLICT
        else:
            verdicts[original], verdicts[copy] = KeyVerdict.CONFLICT, KeyVerdict.CONFLICT
