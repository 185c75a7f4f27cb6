"""Joins what is kept into a new RDB, byte for byte and in the file's own version, and reports the rest."""

from collections.abc import Iterator
from itertools import pairwise

from rdbkit._buffer import Sink
from rdbkit.errors import Error
from rdbkit.holes import Look, look_of
from rdbkit.ranges import Slice, Spliced, crc_of, read_range
from rdbkit.rdb._checks import Checker
from rdbkit.rdb._pack import pack_length
from rdbkit.rdb._packed import readable_part
from rdbkit.rdb._records import Record
from rdbkit.rdb._writer import KeyWriter
from rdbkit.rdb.adapt import Adapter
from rdbkit.rdb.dialects import FIRST_CHECKSUM_VERSION
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.salvage.fates import Fate, Fates
from rdbkit.rdb.salvage.pieces import ENDING_BYTES, Piece, Survey
from rdbkit.rdb.salvage.report import Guess, Hole, Malformed, Report, Suspect
from rdbkit.rdb.salvage.strays import stray_blocks
from rdbkit.rdb.targets import Target, own_target
from rdbkit.values import Function

# Not the replication state, by which a replica with missing keys would pass for one that is up to date.
_KEPT_AUX = (b"redis-ver", b"valkey-ver", b"redis-bits", b"ctime", b"aof-", b"rdbkit-")
_FIRST_HINT_VERSION = 7
_OLDEST_GUESSED_VERSION = 9
_FUNCTIONS_VERSION = 10
_TORN_ZEROS = bytes(64)


class Salvage:
    """`size` is the file's, which is more than the survey's if it ends in zeros."""

    def __init__(self, survey: Survey, size: int, *, has_header: bool) -> None:
        self._survey, self._probe, self._size = survey, survey.probe, size
        self.report = Report("salvaged")
        self._fates = Fates(survey, stray_blocks(survey))
        self._layout = self._fates.layout
        self._dbs = {number: db for keys, db in self._layout.placed() for number in self._lost_in(keys)}
        self._torn = {piece.stop: piece for piece in survey.own_pieces if self._has_torn_collection(piece)}
        self.version = self._probe.version if has_header else self._needed_version()
        self.output = self._assembled()
        self._report_keys()
        self._report_holes(has_header=has_header)

    def _lost_in(self, keys: range) -> Iterator[int]:
        for before, after in pairwise(
            [range(keys.start), *self._fates.kept_in(keys), range(keys.stop, keys.stop)]
        ):
            yield from range(before.stop, after.start)

    def _has_torn_collection(self, piece: Piece) -> bool:
        head = self._probe.head_at(piece.stop) if piece.error else None
        return head is not None and bool(head[0].key) and head[1].type not in ("string", "module")

    def _needed_version(self) -> int:
        needed = self._survey.index.needed_versions
        kept = (max(needed[each.start : each.stop]) for each in self._fates.kept_in(range(len(needed))))
        has_functions = any(isinstance(extra, Function) for extra, _ in self._layout.extras)
        oldest = _FUNCTIONS_VERSION if has_functions else _OLDEST_GUESSED_VERSION
        return max(*kept, oldest, self._probe.dialect.versions[0])

    @property
    def target(self) -> Target:
        dialect = self._probe.dialect
        return own_target(dialect, self._probe.version, dialect.name.lower(), None)

    def _assembled(self) -> Spliced:
        slices: list[Slice] = [self._probe.dialect.header(self.version)]
        slices += (span for name, span in self._layout.aux if name.startswith(_KEPT_AUX))
        extras = list(self._loadable_extras())
        slices += (span for span, is_last in extras if not is_last)
        for section in self._layout.sections:
            kept = [each for stretch in section.stretches for each in self._fates.kept_in(stretch.keys)]
            if count := sum(map(len, kept)):
                slices.append(b"\xfe" + pack_length(section.db))
                if self.version >= _FIRST_HINT_VERSION:
                    slices.append(b"\xfb" + pack_length(count, min(section.expiring_hint, count)))
                slices += (each for keys in kept for each in self._slices_of(keys, section.db))
            if section.guessed_from is not None and (
                guessed := [each for each in kept if each.start >= section.guessed_from]
            ):
                offset = self._survey.index.span(guessed[0].start).start
                self.report.guessed_databases.append(Guess(section.db, offset, sum(map(len, guessed))))
        slices += (*(span for span, is_last in extras if is_last), b"\xff")
        body = Spliced(self._probe.source, slices)
        checksum = crc_of(body, 0, body.size).to_bytes(8, "little") * (self.version >= FIRST_CHECKSUM_VERSION)
        return Spliced(self._probe.source, [*slices, checksum])

    def _loadable_extras(self) -> Iterator[tuple[range, bool]]:
        """Each with whether it comes after the keys."""
        checker, seen = Checker(), []
        for extra, span in self._layout.extras:
            try:
                if extra not in seen:
                    checker.extra(extra)
                    yield span, not isinstance(extra, Function) and extra.after_keys
            except Error as error:
                self._note_malformed(None, span, error.cause, is_mended=False)
            seen.append(extra)

    def _slices_of(self, keys: range, db: int) -> Iterator[Slice]:
        index, mendable = self._survey.index, self._survey.mendable
        start = index.span(keys.start).start
        for number in filter(mendable.__contains__, keys if mendable else ()):
            span, error, record = (reject := mendable[number]).span, reject.error, reject.record
            assert record is not None
            mended = self._mended(record, db)
            self._note_malformed(record.key, span, error.cause, is_mended=bool(mended))
            yield from (range(start, span.start), mended)
            start = span.stop
        yield range(start, index.span(keys.stop - 1).stop)

    def _mended(self, record: Record, db: int) -> bytes:
        """Decoding keeps one of each member, and encoding puts them in order. Empty if that fails."""
        chunks: list[bytes] = []
        out = Sink(lambda data: chunks.append(bytes(data)))
        try:
            record.db, record.value = db, record.value
            KeyWriter(out, Adapter(self.target, Ledger()), {}, 0, {}).write_all([record], lambda _: None)
            out.drain()
            mended = Spliced(self._probe.source, chunks)
            is_sound = self._probe.over(mended).trial(0, mended.size).keys == 1
        except (Error, ValueError):
            return b""
        return b"".join(chunks) * is_sound

    def _note_malformed(self, key: bytes | None, span: range, problem: str, *, is_mended: bool) -> None:
        self.report.malformed.append(
            Malformed(key, span.start, problem, "mended" if is_mended else "dropped")
        )
        self.report.damage.append(Hole(span.start, len(span), "malformed"))

    def _key_at(self, offset: int) -> bytes:
        head = self._probe.head_at(offset)
        return b"" if head is None else head[0].key

    def _report_keys(self) -> None:
        report, survey = self.report, self._survey
        report.expected_keys = self._layout.expected_keys
        for reject in survey.rejects:
            if reject.record is None:
                self._note_malformed(reject.error.key, reject.span, reject.error.cause, is_mended=False)
        for number, fate in self._fates.not_kept():
            offset = survey.index.span(number).start
            if fate is not Fate.COPY:
                report.suspects.append(
                    Suspect(self._dbs.get(number, 0), self._key_at(offset), offset, fate.name.lower())
                )
            if survey.is_vouched and fate in (Fate.COPY, Fate.CONFLICT):
                repeat = Malformed(self._key_at(offset), offset, "the key occurs twice", "dropped")
                report.malformed.append(repeat._replace(action="mended") if fate is Fate.COPY else repeat)
        for offset in self._torn:
            report.suspects.append(
                Suspect(self._layout.closing_dbs[offset], self._key_at(offset), offset, "torn")
            )
        report.suspects.sort(key=lambda each: each.offset)

    def _report_holes(self, *, has_header: bool) -> None:
        report, index, pieces = self.report, self._survey.index, self._survey.own_pieces
        is_whole = (
            bool(pieces)
            and pieces[-1].ends_file
            and pieces[-1].stop + self._ending_bytes() <= self._probe.source.size
        )
        # Each run of kept keys, and an empty one at either end of the file's records.
        first = pieces[0] if pieces and has_header else None
        opening = 0 if first is None else index.span(first.keys.start).start if first.keys else first.stop
        runs = [
            (range(first.keys.start, first.keys.start) if first else range(0), first, range(opening, opening))
        ]
        for piece in pieces:
            runs += (
                (keys, piece, range(index.span(keys.start).start, index.span(keys.stop - 1).stop))
                for keys in self._fates.kept_in(piece.keys)
            )
        end, count = pieces[-1].stop if is_whole else self._size, len(index)
        runs.append((range(count, count), pieces[-1] if is_whole else None, range(end, end)))
        for (keys, own, span), (next_keys, next_piece, next_span) in pairwise(runs):
            if own is None or own is not next_piece or keys.stop != next_keys.start:
                look = self._look(
                    span.stop, next_span.start, range(keys.stop, next_keys.start), is_last=next_piece is None
                )
                before = self._key_at(index.span(keys.stop - 1).start) if keys else None
                after = self._key_at(next_span.start) if next_keys else None
                report.damage.append(Hole(span.stop, next_span.start - span.stop, look, before, after))
        report.damage.sort()
        report.lost_bytes = sum(each.length for each in report.damage) if is_whole else None

    def _ending_bytes(self) -> int:
        return ENDING_BYTES if self._probe.version >= FIRST_CHECKSUM_VERSION else 1

    def _look(self, start: int, end: int, keys: range, *, is_last: bool) -> Look:
        if is_last and self._size > self._probe.source.size:
            return "zeros"
        last = self._survey.own_pieces[-1:]
        if is_last and last and (last[0].is_cut or last[0].ends_file):
            return "cut"
        if {Fate.COPY, Fate.STRAY, Fate.CONFLICT} & set(self._fates.of[keys.start : keys.stop]):
            return "repeat"
        return look_of(self._probe.source, start, end)

    def suspect_at(self, offset: int) -> Record | None:
        if (piece := self._torn.get(offset)) is None:
            record, _ = self._probe.record_at(offset) or (None, 0)
            return (
                record if isinstance(record, Record) and self._probe.trial(offset, offset + 1).keys else None
            )
        head = self._probe.head_at(offset)
        assert head is not None
        record, encoding, start = head
        later = (each.start for each in self._survey.own_pieces if each.start > offset)
        end = min(self._size if piece.is_cut else piece.error_reach, next(later, self._size))
        body = read_range(self._probe.source, start, end)
        record.value = readable_part(encoding, body if piece.is_cut else body.partition(_TORN_ZEROS)[0])
        return record if self._mended(record, 0) else None
