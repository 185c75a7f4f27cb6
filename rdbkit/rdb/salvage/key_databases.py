"""Works out each key's database, from the surviving SELECTDB records and size hints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from rdbkit.damage.ranges import read_range
from rdbkit.rdb.dialects import DRAGONFLY
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.read._records import Collector, Record
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.salvage.record_runs import Piece, Survey
from rdbkit.values import Extra

SMALLEST_RECORD_BYTES = 4
_LIKELY_SPREAD = 1.5


@dataclass
class KeyRange:
    """Holds consecutive keys of one piece."""

    keys: range
    piece: Piece

    @property
    def trusted(self) -> range:
        return range(
            max(self.keys.start, self.piece.trusted.start), min(self.keys.stop, self.piece.trusted.stop)
        )


@dataclass
class Section:
    """Holds the keys of one database, up to the next SELECTDB. `guessed_from` is the number of a key."""

    db: int
    hint: int | None = None
    expiring_hint: int = 0
    key_ranges: list[KeyRange] = field(default_factory=list)
    guessed_from: int | None = None


class Note(NamedTuple):
    """Describes a record that is not a key."""

    span: range
    opcode: Opcode
    facts: Facts
    extra: Extra | None


class Layout:
    def __init__(
        self, survey: Survey, foreign_blocks: Sequence[range], garbled: Sequence[range] = ()
    ) -> None:
        """`foreign_blocks` hold copies from elsewhere in the file. Records in `garbled` may be wrong."""
        self._survey, self._foreign_blocks, self._garbled = survey, foreign_blocks, garbled
        self.sections = [Section(0)]
        self.aux: list[tuple[bytes, range]] = []
        self.extras: list[tuple[Extra, range]] = []
        self.closing_dbs: dict[int, int] = {}  # The keys are the offsets at which pieces stop.
        self._hinted: set[int] = set()
        for piece in survey.own_pieces:
            first = piece.keys.start
            for number, span in piece.interludes:
                self._add_keys(range(first, number), piece)
                self._take_notes(piece, number, span)
                first = number
            self._add_keys(range(first, piece.keys.stop), piece)
            self.closing_dbs[piece.stop] = self.sections[-1].db
        opening, *later = self.sections
        if (
            opening.key_ranges
            and opening.key_ranges[0].piece.follows_hole
            and not (later and later[0].db == 1)
        ):
            opening.guessed_from = opening.key_ranges[0].keys.start

    @property
    def expected_keys(self) -> int | None:
        hints = [each.hint for each in self.sections if each.hint is not None or each.key_ranges]
        return sum(filter(None, hints)) if hints and None not in hints else None

    def placed(self) -> Iterator[tuple[range, int]]:
        return ((key_range.keys, section.db) for section in self.sections for key_range in section.key_ranges)

    def interrupting_piece(self) -> Piece | None:
        """Returns an island with its own SELECTDB, if the keys on its two sides fill one database's hint."""
        index = self._survey.index
        counts = Counter[tuple[int, int]]()  # The keys are a section's number and a piece's start.
        for number, section in enumerate(self.sections):
            for key_range in section.key_ranges:
                counts[number, key_range.piece.start] += len(key_range.trusted)
        pieces = self._survey.own_pieces
        first_sections = {start: number for number, start in reversed(counts)}
        for before, island, after in zip(pieces, pieces[1:], pieces[2:], strict=False):
            outer, inner = first_sections.get(island.start), first_sections.get(after.start)
            if outer is None or inner is None or outer == inner or not (before.trusted and after.trusted):
                continue
            own = sum(
                count
                for (number, start), count in counts.items()
                if number == outer and start != island.start
            )
            lost_bytes = (
                index.span(after.trusted[0]).start
                - index.span(before.trusted[-1]).stop
                - (island.stop - island.start)
            )
            room = (self.sections[outer].hint or 0) - own
            is_unfinished = room - counts[outer, island.start] > lost_bytes / SMALLEST_RECORD_BYTES
            is_overfull = counts[outer, island.start] > room
            if (is_unfinished or is_overfull) and 0 <= room - counts[
                inner, after.start
            ] <= lost_bytes / SMALLEST_RECORD_BYTES:
                return island
        return None

    def weigh_hints(self, repeated: Sequence[range]) -> None:
        """Finds the SELECTDB records that holes have swallowed, and pieces that exceed a size hint."""
        sections = []
        for section, following in pairwise([*self.sections, None]):
            assert section is not None
            sections += _HintCheck(self._survey, section, following, repeated).settled()
        self.sections = sections

    def _add_keys(self, keys: range, piece: Piece) -> None:
        if keys:
            self.sections[-1].key_ranges.append(KeyRange(keys, piece))

    def _take_notes(self, piece: Piece, number: int, span: range) -> None:
        """`number` is the number of the next key."""
        is_last = number == piece.keys.stop and not (piece.ends_file or self._survey.is_vouched)
        is_among_suspects = (piece.follows_hole and number <= piece.trusted.start) or (
            number >= piece.trusted.stop and not (piece.ends_file or piece.is_cut)
        )
        for note, following in pairwise([*self._notes_in(span), None]):
            assert note is not None
            if (is_last and following is None and not piece.is_cut) or any(
                note.span.start in each for each in self._foreign_blocks
            ):
                continue
            is_garbled = any(
                each.start < note.span.stop and note.span.start < each.stop for each in self._garbled
            )
            if is_garbled and note.opcode is not Opcode.SELECT_DB:
                continue
            if note.extra is not None:
                self.extras.append((note.extra, note.span))
            elif note.opcode is Opcode.AUX and not piece.follows_hole:
                self.aux += [(name, note.span) for name in note.facts.aux]
            elif note.opcode is Opcode.SELECT_DB:
                db, sizes = note.facts.highest_db, following.facts.size_hints.get(0) if following else None
                # Garbage can look like a SELECTDB, but not like one with a hint. A repeat is a stray copy.
                if sizes is not None and (db not in self._hinted or self._survey.is_vouched):
                    self._hinted.add(db)
                    self.sections.append(Section(db) if is_last else Section(db, *sizes))
                elif sizes is None and (self._survey.is_vouched or not (is_among_suspects or is_garbled)):
                    self.sections.append(Section(db))

    def _notes_in(self, span: range) -> Iterator[Note]:
        probe = self._survey.probe
        cursor, collector = Cursor.over_bytes(read_range(probe.source, span.start, span.stop)), Collector()
        while (offset := cursor.offset) < len(span):
            facts = Facts(probe.dialect, probe.version)
            probe.walker(cursor, collector, facts).advance(1)
            extra = collector.batch.pop() if collector.batch else None
            if facts.opcodes and not isinstance(extra, Record):
                yield Note(
                    range(span.start + offset, span.start + cursor.offset), min(facts.opcodes), facts, extra
                )


class _Hole(NamedTuple):
    place: int  # This is an index into the section's key ranges.
    keys_before: int
    bytes_so_far: int  # This is the size of this hole and the earlier holes, including suspects.


class _HintCheck:
    def __init__(
        self, survey: Survey, section: Section, following: Section | None, repeated: Sequence[range]
    ) -> None:
        self._survey, self._section, self._following = survey, section, following
        self._repeated = [
            each
            for each in repeated
            if section.key_ranges
            and section.key_ranges[0].keys.start <= each.start < section.key_ranges[-1].keys.stop
        ]
        if section.hint is not None and 2 * sum(map(len, self._repeated)) > section.hint:
            self._repeated = []  # So many repeats mean a similar database, not a copied block.

    def settled(self) -> list[Section]:
        section, following = self._section, self._following
        holes, total, size = self._holes()
        # Dragonfly goes back and forth between databases, so any hole can hide a change.
        is_unordered = self._survey.probe.dialect is DRAGONFLY
        has_room = following is None or following.db != section.db + 1 or is_unordered
        if not holes or self._survey.is_vouched:
            return [section]
        if section.hint is None:
            self._guess_from(holes[0] if has_room else None)
            return [section]
        mean, hint = max(size / max(total, 1), 1), section.hint
        last_holes = [
            hole
            for hole in holes
            if has_room and 0 <= hint - hole.keys_before <= hole.bytes_so_far / SMALLEST_RECORD_BYTES
        ]
        if total <= hint:
            likely = (
                hole
                for hole in last_holes
                if hint - hole.keys_before <= _LIKELY_SPREAD * hole.bytes_so_far / mean
            )
            self._guess_from(next(likely, None))
        elif last_holes:
            return self._split(
                min(last_holes, key=lambda hole: abs(hint - hole.keys_before - hole.bytes_so_far / mean))
            )
        else:
            self._drop_islands(total - hint, holes[-1].bytes_so_far // SMALLEST_RECORD_BYTES)
        return [section]

    def _count(self, keys: range) -> int:
        overlaps = (range(max(keys.start, each.start), min(keys.stop, each.stop)) for each in self._repeated)
        return len(keys) - sum(map(len, overlaps))

    def _holes(self) -> tuple[list[_Hole], int, int]:
        """Returns the holes that trusted keys follow, and the number and size of the trusted keys."""
        index, key_ranges = self._survey.index, self._section.key_ranges
        holes, total, size, lost = [], 0, 0, 0
        piece, end = (
            (key_ranges[0].piece, index.span(key_ranges[0].keys.start).start) if key_ranges else (None, 0)
        )
        for place, key_range in enumerate(key_ranges):
            if keys := key_range.trusted:
                start = index.span(keys.start).start
                if key_range.piece is not piece:
                    lost += start - end
                    holes.append(_Hole(place, total, lost))
                piece, end = key_range.piece, index.span(keys.stop - 1).stop
                total, size = total + self._count(keys), size + end - start
        return holes, total, size

    def _guess_from(self, hole: _Hole | None) -> None:
        if hole is not None and self._section.guessed_from is None:
            self._section.guessed_from = self._section.key_ranges[hole.place].keys.start

    def _split(self, hole: _Hole) -> list[Section]:
        section, following = self._section, self._following
        later = Section(section.db + 1, key_ranges=section.key_ranges[hole.place :])
        del section.key_ranges[hole.place :]
        if following is None or following.db != later.db + 1:
            later.guessed_from = later.key_ranges[0].keys.start
        return [section, later]

    def _drop_islands(self, excess: int, most_lost: int) -> None:
        """Drops the smallest island that explains the excess, or else the largest islands first."""
        key_ranges = self._section.key_ranges
        islands = {
            id(each.piece): each.piece
            for each in key_ranges
            if each.piece.follows_hole and not each.piece.ends_file
        }
        by_size = sorted(islands.values(), key=lambda piece: len(piece.trusted))
        while excess > 0 and by_size:
            piece = next((each for each in by_size if len(each.trusted) >= excess), by_size[-1])
            if len(piece.trusted) > excess + most_lost:
                break  # The island cannot be the cause, so the hint is wrong.
            by_size.remove(piece)
            piece.is_nested, excess = True, excess - len(piece.trusted)
        key_ranges[:] = [each for each in key_ranges if not each.piece.is_nested]
