"""Joins the kept records into a new RDB, byte for byte and in the file's own version, unlike `Writer`."""

from collections.abc import Iterator
from itertools import pairwise

from rdbkit.damage.decompressed import Check, Recovery
from rdbkit.damage.ranges import Slice, Spliced, crc_of, read_range
from rdbkit.errors import Error
from rdbkit.rdb.dialects import DRAGONFLY, FIRST_CHECKSUM_VERSION
from rdbkit.rdb.grammar._pack import pack_length, pack_strings
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.salvage.damaged_ranges import has_its_end, holes_in
from rdbkit.rdb.salvage.foreign_blocks import find_foreign_blocks
from rdbkit.rdb.salvage.key_verdicts import KeyVerdict, KeyVerdicts
from rdbkit.rdb.salvage.record_runs import ENDING_BYTES, Survey
from rdbkit.rdb.salvage.report import Guess, Hole, Malformed, Report
from rdbkit.rdb.salvage.suspects import Suspects
from rdbkit.rdb.salvage.value_repair import mended
from rdbkit.rdb.write.expand import template_records
from rdbkit.values import Function

# The replication state is dropped, or a replica with missing keys would seem to be up to date.
_KEPT_AUX = (b"redis-ver", b"valkey-ver", b"df-ver", b"redis-bits", b"ctime", b"aof-", b"rdbkit-")
_FIRST_HINT_VERSION = 7
_OLDEST_GUESSED_VERSION = 9
_FUNCTIONS_VERSION = 10


class Salvage:
    """`size` is the file's size, which exceeds the survey's if the file ends in zeros."""

    def __init__(self, survey: Survey, size: int, recovery: Recovery, *, has_header: bool) -> None:
        self._survey, self._probe = survey, survey.probe
        self._verdicts = KeyVerdicts(survey, find_foreign_blocks(survey), _garbled(survey, size, recovery))
        self._layout, self.suspects = self._verdicts.layout, Suspects(survey, self._verdicts)
        self.target = survey.probe.target
        self.version = self._probe.version if has_header else self._needed_version()
        self.report = report = Report(
            "salvaged", 0, self._layout.expected_keys, suspects=self.suspects.listed
        )
        self.output = self._assembled()
        self._report_malformed()
        report.damage = sorted(
            [*report.damage, *holes_in(survey, self._verdicts, size)], key=lambda each: each[:2]
        )
        report.lost_bytes = sum(each.length for each in report.damage) if has_its_end(survey) else None

    def _needed_version(self) -> int:
        needed = self._survey.index.needed_versions
        kept = (max(needed[each.start : each.stop]) for each in self._verdicts.kept_in(range(len(needed))))
        has_functions = any(isinstance(extra, Function) for extra, _ in self._layout.extras)
        oldest = _FUNCTIONS_VERSION if has_functions else _OLDEST_GUESSED_VERSION
        return max(*kept, oldest, self._probe.dialect.versions[0])

    def _assembled(self) -> Spliced:
        slices: list[Slice] = [self._probe.dialect.header(self.version)]
        if self._probe.dialect is DRAGONFLY and b"df-ver" not in dict(self._layout.aux):
            slices.append(b"\xfa" + pack_strings([b"df-ver", b""]))  # Its types are known by this field.
        slices += (span for name, span in self._layout.aux if name.startswith(_KEPT_AUX))
        extras = list(self._loadable_extras())
        slices += (span for span, is_last in extras if not is_last)
        if Opcode.TEMPLATE in self._probe.dialect.opcode_table(self.version):
            slices.append(template_records(self._probe.templates))
        for section in self._layout.sections:
            kept = [
                each for key_range in section.key_ranges for each in self._verdicts.kept_in(key_range.keys)
            ]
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
        if self.version >= FIRST_CHECKSUM_VERSION:
            slices.append(crc_of(body, 0, body.size).to_bytes(8, "little"))
        return Spliced(self._probe.source, slices)

    def _loadable_extras(self) -> Iterator[tuple[range, bool]]:
        """Yields the range of each loadable record that is not a key, and whether it follows the keys."""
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
            replacement = mended(record, db, self._probe)
            self._note_malformed(record.key, span, error.cause, is_mended=bool(replacement))
            yield from (range(start, span.start), replacement)
            start = span.stop
        yield range(start, index.span(keys.stop - 1).stop)

    def _note_malformed(self, key: bytes | None, span: range, problem: str, *, is_mended: bool) -> None:
        malformed = Malformed(key, span.start, problem, "mended" if is_mended else "dropped")
        self.report.malformed.append(malformed)
        self.report.damage.append(Hole(span.start, len(span), "malformed"))

    def _report_malformed(self) -> None:
        for key, span in self._survey.orphans:
            self._note_malformed(key, span, "the hash's template is lost", is_mended=False)
        for reject in self._survey.rejects:
            if reject.record is None:
                self._note_malformed(reject.error.key, reject.span, reject.error.cause, is_mended=False)
        for number, verdict in self._verdicts.not_kept() if self._survey.is_vouched else ():
            if verdict in (KeyVerdict.COPY, KeyVerdict.CONFLICT):
                offset = self._survey.index.span(number).start
                repeat = Malformed(self._probe.key_at(offset), offset, "the key occurs twice", "dropped")
                self.report.malformed.append(
                    repeat._replace(action="mended") if verdict is KeyVerdict.COPY else repeat
                )


def _garbled(survey: Survey, size: int, recovery: Recovery) -> list[range]:
    """Returns the ranges that damage in a compressed file has taken, or may have changed."""
    if survey.is_vouched:
        return []
    pieces = survey.pieces
    breaks = [range(*sorted((before.stop, after.start))) for before, after in pairwise(pieces)]
    if pieces and pieces[0].follows_hole:
        breaks.append(range(pieces[0].start))
    # Garbled bytes can claim a length past the end, which looks like a cut.
    ends_as_a_dump = read_range(survey.probe.source, size - ENDING_BYTES, size).startswith(b"\xff")
    may_be_cut = recovery.check is Check.CUT or not (recovery.check is Check.BROKEN or ends_as_a_dump)
    if pieces and not (pieces[-1].ends_file or (pieces[-1].is_cut and may_be_cut)):
        breaks.append(range(pieces[-1].stop, size))
    has_checksum = has_its_end(survey) and any(read_range(survey.probe.source, size - 8, size))
    return [*recovery.unreadable, *recovery.doubted(breaks, size, fails_own_checksum=has_checksum)]
