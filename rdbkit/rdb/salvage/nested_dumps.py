"""Finds keys after a hole that could belong to another dump stored inside a value."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from rdbkit.damage.holes import look_of
from rdbkit.damage.ranges import read_range
from rdbkit.damage.similarity import SAMPLED_AT_AN_END, Ends, Sample, Similarity, resembling_the_file
from rdbkit.rdb.dialects import FIRST_CHECKSUM_VERSION, HEADER_BYTES
from rdbkit.rdb.salvage.key_databases import SMALLEST_RECORD_BYTES, Layout, Section
from rdbkit.rdb.salvage.record_runs import ENDING_BYTES, Piece, Survey
from rdbkit.rdb.salvage.search import has_commands_at

_SECTOR_BYTES = 512


class _Tally(NamedTuple):
    """Compares the size hint of a database with the keys that were found between its two ends."""

    missing: int
    most_lost: float  # The holes could have held at most this many keys.
    likely_lost: float
    counts: dict[Piece, int]

    def needs(self, piece: Piece) -> bool:
        return piece in self.counts and self.missing + self.counts[piece] > self.most_lost

    def is_better_without(self, piece: Piece) -> bool:
        error = self.missing - self.likely_lost
        return abs(error + self.counts.get(piece, 0)) < min(abs(error), self.likely_lost)


class Islands:
    """The constructor removes the `foreign_starts` from the trusted keys of their pieces."""

    def __init__(self, survey: Survey, layout: Layout) -> None:
        self._survey, self._layout, self._probe = survey, layout, survey.probe
        self._pieces = [] if survey.is_vouched else survey.own_pieces
        self._openings = [piece for piece in self._pieces[:1] if self._opens_the_file(piece)]
        self.foreign_starts = dict(self._find_foreign_starts())
        for piece, keys in self.foreign_starts.items():
            piece.trusted = range(keys.stop, piece.trusted.stop)

    def undecided(self) -> set[Piece]:
        sure = {*self._openings, *filter(self._closes_the_file, self._pieces[-1:])}
        islands = {piece for piece in self._pieces if piece.keys and piece not in sure}
        if not islands:
            return islands
        unmarked = islands - set(self._marked_as_values())
        runs = (
            *(piece.keys for piece in self._survey.pieces if piece.is_nested),
            *self.foreign_starts.values(),
        )
        tied = resembling_the_file(
            {piece: self._ends_of(piece.trusted or piece.keys) for piece in unmarked},
            self._samples_of(sure),
            [self._sampled(keys[:SAMPLED_AT_AN_END]) for keys in runs],
        )
        tied -= set(self._surplus(sure, tied))
        tallies = list(self._tallies(sure | tied, sure | islands))
        return {piece for piece in islands - tied if not any(tally.needs(piece) for tally in tallies)}

    def _surplus(self, sure: set[Piece], tied: set[Piece]) -> Iterator[Piece]:
        """Yields the islands without which a size hint is met better.

        A hole in a long value takes fewer keys than its size suggests, so that counts only against an island
        that is smaller than the holes beside it, unless the hint is exceeded.
        """
        pieces = self._survey.pieces
        for tally in self._tallies(sure, sure | tied):
            for before, piece, after in zip(pieces, pieces[1:], pieces[2:], strict=False):
                is_small = piece.stop - piece.start < 2 * min(
                    piece.start - before.stop, after.start - piece.stop
                )
                if piece in tied and (is_small or tally.missing < 0) and tally.is_better_without(piece):
                    yield piece

    def _find_foreign_starts(self) -> Iterator[tuple[Piece, range]]:
        """A value that holds only part of a dump can run straight into the real keys after it."""
        key_ranges = [
            (each.piece, range(each.keys.start, each.trusted.stop))
            for section in self._layout.sections
            for each in section.key_ranges
            if each.piece.follows_hole and each.piece.trusted.start in each.keys and not each.piece.is_nested
        ]
        if not (key_ranges and self._openings):
            return
        similarity = Similarity(self._samples_of(self._openings))
        for piece, keys in key_ranges:
            if similarity.begins_foreign(self._sampled(keys[:8])) and similarity.fits_most(
                self._sampled(keys[-8:])
            ):
                first = similarity.first_familiar((number, self._sample(number)) for number in keys)
                yield piece, range(keys.start, self._survey.after(first or keys.stop, keys.stop))

    def _opens_the_file(self, piece: Piece) -> bool:
        return not piece.follows_hole or self._probe.trial(HEADER_BYTES, piece.start).end == piece.start

    def _closes_the_file(self, piece: Piece) -> bool:
        """A file that is cut at the end of an inner dump lacks more keys than its holes can have held."""
        sections = [each for each in self._layout.sections if any(s.piece is piece for s in each.key_ranges)]
        tallies = (self._tally(each, set(self._pieces)) for each in sections if each.hint is not None)
        source, end = self._probe.source, piece.stop + ENDING_BYTES
        has_checksum = end <= source.size or self._probe.version < FIRST_CHECKSUM_VERSION
        is_last = (
            piece.ends_file
            and has_checksum
            and (
                not has_commands_at(source, end)
                or self._survey.commands_from(source, end).stop == source.size
            )
        )
        return is_last and all(tally.missing <= tally.most_lost for tally in tallies)

    def _marked_as_values(self) -> Iterator[Piece]:
        """Yields the pieces that end as a dump does, or that lie inside a value whose end is cut off."""
        pieces, source, is_in_a_value = self._survey.pieces, self._probe.source, False
        for piece, following in pairwise([*pieces, None]):
            assert piece is not None
            if is_in_a_value:
                yield piece
            elif piece.error is None and not piece.ends_file:
                # Garbage can begin with the end opcode too, but it then goes on for a sector or more.
                end, far = piece.stop + ENDING_BYTES, piece.stop + _SECTOR_BYTES
                is_brief = (following.start if following else source.size) < far
                is_filler = read_range(source, piece.stop, end) == b"\xff" * ENDING_BYTES
                if not is_filler and (is_brief or look_of(source, end, far) == "zeros"):
                    yield piece
            elif piece.error and not pieces[-1].ends_file and self._survey.claims_past_the_end(piece):
                is_in_a_value = (piece.error.key or b"\0").decode("latin-1").isprintable()

    def _tallies(self, own: set[Piece], counted: set[Piece]) -> Iterator[_Tally]:
        """Tallies only databases that begin and end in `own`, since an inner dump has hints too."""
        for section in self._layout.sections:
            if section.hint is not None and section.key_ranges:
                first, last = section.key_ranges[0], section.key_ranges[-1]
                is_closed = last.piece.ends_file or last.keys.stop < last.piece.keys.stop
                if is_closed and first.piece in own and last.piece in own:
                    yield self._tally(section, counted)

    def _tally(self, section: Section, counted: set[Piece]) -> _Tally:
        span, counts, kept_bytes = self._survey.index.span, dict[Piece, int](), 0
        for key_range in section.key_ranges:
            if key_range.piece in counted and (keys := key_range.trusted):
                counts[key_range.piece] = counts.get(key_range.piece, 0) + len(keys)
                kept_bytes += span(keys[-1]).stop - span(keys[0]).start
        extent = span(section.key_ranges[-1].keys[-1]).stop - span(section.key_ranges[0].keys[0]).start
        lost_bytes, found = extent - kept_bytes, sum(counts.values())
        likely_lost = lost_bytes * found / max(kept_bytes, 1)
        return _Tally((section.hint or 0) - found, lost_bytes / SMALLEST_RECORD_BYTES, likely_lost, counts)

    def _samples_of(self, pieces: Iterable[Piece]) -> list[Sample]:
        """Samples the keys at both ends of each piece, and some keys from all over the piece."""
        samples: list[Sample] = []
        for keys in (piece.trusted or piece.keys for piece in pieces):
            spread = keys[:: len(keys) // SAMPLED_AT_AN_END + 1]
            samples += self._sampled({*keys[:SAMPLED_AT_AN_END], *spread, *keys[-SAMPLED_AT_AN_END:]})
        return samples

    def _ends_of(self, keys: range) -> Ends:
        return Ends(self._sampled(keys[:SAMPLED_AT_AN_END]), self._sampled(keys[-SAMPLED_AT_AN_END:]))

    def _sampled(self, numbers: Iterable[int]) -> list[Sample]:
        return [*map(self._sample, sorted(numbers))]

    def _sample(self, number: int) -> Sample:
        return self._probe.sample_at(self._survey.index.span(number))
