"""Repairs a dump exactly if its checksum allows, and otherwise salvages it. The result is verified."""

from collections.abc import Callable
from typing import NamedTuple

from rdbkit.aof.salvage.resync import commands_from
from rdbkit.damage.crc_repair import only_fix
from rdbkit.damage.decompressed import Recovery
from rdbkit.damage.holes import look_of
from rdbkit.damage.ranges import Spliced, between, crc_of, read_range, start_of_zeros
from rdbkit.errors import BadArgument, Damaged, Mangled, Unsupported
from rdbkit.rdb.dialects import FIRST_CHECKSUM_VERSION, TooNew
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read.compatibility import newer_version_note
from rdbkit.rdb.read.diagnosis import is_dragonfly
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import MARKER, MARKER_BYTES, PAGE_BYTES, Reader
from rdbkit.rdb.read.verification import check_structure
from rdbkit.rdb.salvage.assembly import Salvage
from rdbkit.rdb.salvage.record_runs import ENDING_BYTES
from rdbkit.rdb.salvage.report import Hole, Report
from rdbkit.rdb.salvage.search import has_commands_at, header_of, survey_dump
from rdbkit.rdb.salvage.version_check import (
    claims_newer_version,
    is_far_off,
    is_version_belied,
    may_have_unknown_records,
    names_a_known_server,
    refuse_unreadable_records,
    too_new_to_salvage,
)
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.writer import Writer

_MAY_REMAIN = "Changed bytes wholly inside a value cannot be found, and may remain."
_UNREAD = "The RDB version is newer than this rdbkit, so the file was checked by its checksum alone."


class Repaired(NamedTuple):
    output: Spliced
    report: Report
    salvage: Salvage | None = None


def repair_dump(source: Spliced, recovery: Recovery) -> Repaired:
    """The report also lists the damage in the compressed file, if the dump was compressed."""
    report = (repaired := repair_content(source, recovery)).report
    report.compressed_damage, report.warnings = recovery.stored_damage, recovery.warnings + report.warnings
    if recovery.was_damaged and report.outcome in ("healthy", "exact"):
        # The dump's own checksum, if it has one, rules out a false fix of the compressed file.
        report.outcome = (
            "probable" if recovery.is_probable and not _has_checksum(repaired.output) else "exact"
        )
    elif report.outcome == "salvaged" and not recovery.is_measured:
        report.lost_bytes = None
    return repaired


def repair_content(source: Spliced, recovery: Recovery, *, is_known_to_be_one: bool = False) -> Repaired:
    reader = None
    try:
        keys = check_structure(reader := Reader(source.reopened()))
    except (Damaged, Unsupported) as error:
        problem = error
    else:
        return repair_well_formed(source, recovery, reader.facts, keys)
    end = _end_of(source)
    size = 0 if reader is None else reader.facts.size
    if (
        reader is not None
        and 0 < size < end
        and (reader.facts.checksum or start_of_zeros(source, size, end) == size)
    ):
        return _without_trailing_bytes(source, size, recovery)
    is_newer = claims_newer_version(source)
    is_padded = is_dragonfly(source.head) and source.size % PAGE_BYTES == 0
    has_checksum = end > ENDING_BYTES and any(read_range(source, end - 8, end)) and not is_padded
    # Zeros after a correct checksum leave the CRC of the whole file at zero.
    syndrome = crc_of(source, 0, end) if has_checksum or is_newer else None
    if is_newer and syndrome == 0:
        return _sound(source, Report("healthy", None))
    if syndrome and not recovery.unreadable and (mended := _mended(source, end, syndrome)):
        return mended
    if has_commands_at(source, 0):
        raise _is_a_log(source)
    header = header_of(source)
    if is_newer:
        if not (has_checksum and (is_far_off(source) or names_a_known_server(source))):
            raise too_new_to_salvage(source)
    elif isinstance(problem, Mangled) or (isinstance(problem, Unsupported) and (syndrome == 0 or not header)):
        raise problem
    repaired = _salvaged(source, recovery, is_vouched=syndrome == 0 and header is not None)
    if not (header or repaired.report.keys or repaired.report.suspects or is_known_to_be_one):
        raise recovery.explaining(problem)
    return repaired


def repair_well_formed(source: Spliced, recovery: Recovery, facts: Facts, keys: int) -> Repaired:
    """Takes a dump that has passed `check_structure`. Only its compression can still cast doubt on it."""
    if facts.checksum or not recovery.has_wrong_bytes:
        return _sound(source, Report("healthy", keys))
    return _salvaged(source, recovery, is_vouched=False)


def write_suspects(repaired: Repaired, write: Callable[[memoryview], object]) -> None:
    salvage = repaired.salvage
    target = salvage.target if salvage else Reader(repaired.output.reopened()).facts.own_target
    writer = Writer(write, Adapter(target, Ledger()), created_at_ms=None)
    writer.add_all(salvage.suspects.records() if salvage else ())
    writer.finish()


def _has_checksum(dump: Spliced) -> bool:
    return crc_of(dump, 0, _end_of(dump)) == 0


def _end_of(dump: Spliced) -> int:
    return dump.size - MARKER_BYTES if MARKER.search(dump.tail()) else dump.size


def _sound(output: Spliced, report: Report) -> Repaired:
    if claims_newer_version(output):
        is_read = report.keys is not None
        report.warnings.append(newer_version_note(Reader(output.reopened()).facts) if is_read else _UNREAD)
    return Repaired(output, report)


def _is_a_log(source: Spliced) -> BadArgument:
    return BadArgument("this is an append-only file", path=source.name, hint="Use `aoftool repair`.")


def _without_trailing_bytes(source: Spliced, size: int, recovery: Recovery) -> Repaired:
    if has_commands_at(source, size):
        raise _is_a_log(source)
    repaired = repair_content(between(source, 0, size), recovery)
    report, has_second_dump = repaired.report, header_of(between(source, size)) is not None
    report.damage.append(Hole(size, source.size - size, look_of(source, size, source.size)))
    report.lost_bytes = None if report.lost_bytes is None else report.lost_bytes + source.size - size
    if has_second_dump:
        report.warnings.append(f"A second dump follows; `tail -c +{size + 1}` gives it.")
    report.outcome = "exact" if report.outcome == "healthy" and not has_second_dump else "salvaged"
    return repaired


def _mended(source: Spliced, end: int, syndrome: int) -> Repaired | None:
    if (fix := only_fix(source, 0, end, syndrome)) is None:
        return None
    output = source.patched(fix.offset, fix.data)
    try:
        keys = check_structure(Reader(output.reopened()))
    except (Damaged, TooNew):
        if not claims_newer_version(output):
            return None
        keys = None
    damage = [Hole(fix.offset, len(fix.data), "changed")]
    report = Report("exact" if fix.is_certain else "probable", keys, keys, damage, false_fix_odds=fix.odds)
    return _sound(output, report)


def _salvaged(source: Spliced, recovery: Recovery, *, is_vouched: bool) -> Repaired:
    header = header_of(source) if is_vouched or not is_version_belied(source) else None
    survey = survey_dump(source, header, commands_from, is_vouched=is_vouched)
    if claims_newer_version(source) and not is_far_off(source) and may_have_unknown_records(survey):
        raise too_new_to_salvage(source)
    survey.refuse_long_strings()
    refuse_unreadable_records(survey)
    salvage = Salvage(survey, source.size, recovery, has_header=header is not None)
    if any(
        piece.ends_file and has_commands_at(source, piece.stop + ENDING_BYTES) for piece in survey.own_pieces
    ):
        raise _is_a_log(source)
    report = salvage.report
    report.keys = check_structure(Reader(salvage.output.reopened()))
    if not (report.damage or is_vouched) and salvage.version >= FIRST_CHECKSUM_VERSION:
        report.unlocated, report.lost_bytes = True, None
    if header is None:
        report.warnings.append(
            f"The header is lost; the output has version {salvage.version}, the oldest that fits."
        )
    if report.damage and report.damage[0].key_before is None and survey.probe.target.has_functions:
        report.warnings.append(
            "Function libraries come before the keys, so the first damage may have taken some."
        )
    if not is_vouched:
        report.warnings.append(_MAY_REMAIN)
    return Repaired(salvage.output, report, salvage)
