"""Scans the commands in one file of an AOF, and finds how far they are valid."""

import re
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof._seek import seek_offset
from rdbkit.aof.flaws import Flaw, LogDamage
from rdbkit.aof.locate import RECORD_START, has_preamble
from rdbkit.aof.seals import LINE, MARK
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import blocks, crc_of, read_range, start_of_zeros
from rdbkit.errors import BadChecksum, Damaged, Error, Truncated
from rdbkit.io.inputs import Input
from rdbkit.io.limits import LengthPastTheEnd, StringTooLong
from rdbkit.kernels.crc64 import crc64
from rdbkit.rdb.grammar._cursor import Cursor

_END_OF_PREAMBLE = re.compile(rb"(?s)\xff(?=(.{8})(\*\d{1,10}\r\n\$|#[A-Z]{2,8}:\d))")
_BLOCK_BYTES = 64 << 10
_OVERLAP_BYTES = 64
_MAX_CANDIDATES = 1000
_CUT_HINT = (
    "The file ends before that string does. If the file is not a copy that was cut short, "
    "`aoftool repair` removes this last command and keeps all the others."
)


class Survey(NamedTuple):
    """The commands from `start` to `end` are whole. If `end` is not the file's end, `damage` says why."""

    start: int
    end: int
    totals: Scanner
    damage: LogDamage | None = None


def cursor_at(source: Input, offset: int, *, is_brief: bool = False) -> Cursor:
    """`source` must be a plain file. `is_brief` picks a small window, for scans that may end at once."""
    window_bytes = (32 if is_brief else 256) << 10
    return Cursor.over_stream(
        source.section(offset, with_progress=True), offset=offset, window_bytes=window_bytes
    )


def end_by_checksum(source: Input) -> int | None:
    """Finds the end of a preamble that records follow, in one pass and without reading its keys."""
    crc, offset, held = 0, 0, b""
    while block := source.read(_BLOCK_BYTES):
        held += block
        for found in _END_OF_PREAMBLE.finditer(held):
            # The CRC of bytes that end with their own CRC is zero.
            if not crc64(memoryview(held)[: found.end(1)], crc):
                return offset + found.end(1)
        passed = max(len(held) - _OVERLAP_BYTES, 0)
        crc, offset, held = crc64(memoryview(held)[:passed], crc), offset + passed, held[passed:]
    return None


def swallowed_seal(source: Input, scanner: Scanner) -> range | None:
    """Returns a range that only seems unsealed, because a wrong length made its seal part of a value."""
    for span in (*scanner.unsealed, range(scanner.seal_end, scanner.committed)):
        found = LINE.search(
            ending := read_range(source, max(span.stop - _OVERLAP_BYTES, span.start), span.stop)
        )
        if found and found.end() == len(ending):
            length = int(found[0].split(b":")[3])
            if length == len(span) - len(found[0]):
                return span
    return None


def valid_commands(
    source: Input, surveyed: Survey, vocabulary: Vocabulary, *, stamp_ms: int, db: int = 0
) -> Scanner:
    """Returns a scanner for the valid commands, with their times."""
    start, end, totals, _ = surveyed
    clock = Scanner(cursor_at(source, start), end, vocabulary) if totals.seals else None
    return Scanner(cursor_at(source, start), end, vocabulary, clock=clock, stamp_ms=stamp_ms, db=db)


def survey(source: Input, start: int, vocabulary: Vocabulary, *, size: int | None = None) -> Survey:
    """Checks framing, transactions and seals. It raises StringTooLong for a string past the limit."""
    size = source.size if size is None else size
    assert size is not None
    end = start_of_zeros(source, start, size)
    scanner = Scanner(cursor_at(source, start), end, vocabulary, crc_of_range=partial(crc_of, source))
    try:
        scanner.skip_all()
        damage = None
    except Damaged as error:
        damage = _classify(error, source, scanner)
    except Error as error:
        error.path = source.name
        raise
    if span := swallowed_seal(source, scanner):
        cause = "a wrong length has swallowed a seal"
        return Survey(
            start, span.start, scanner, LogDamage(Flaw.SEAL, cause, path=source.name, offset=span.start)
        )
    is_torn = damage is not None and damage.flaw is Flaw.TORN
    if is_torn or (damage is None and (scanner.in_transaction or end < size)):
        damage = _tail(source, scanner, start, size, is_torn=is_torn)
    is_suspect = scanner.seals and damage is not None and not damage.flaw.is_left_by_a_crash
    return Survey(
        start, scanner.sealed if is_suspect or _is_seal(damage) else scanner.committed, scanner, damage
    )


def _is_seal(damage: LogDamage | None) -> bool:
    return damage is not None and damage.flaw is Flaw.SEAL


def _classify(error: Damaged, source: Input, scanner: Scanner) -> LogDamage:
    offset = scanner.start if error.offset is None else error.offset
    if isinstance(error, BadChecksum):
        return LogDamage(Flaw.SEAL, error.cause, path=source.name, offset=offset)
    is_cut = isinstance(error, Truncated)
    if (sound := _next_sound_record(source, scanner.start + 1, scanner.end)) is None:
        if isinstance(error, LengthPastTheEnd):
            # Nothing shows that the length is wrong, so this tail must not be cut off automatically.
            raise StringTooLong(error.size, error.limit, path=source.name, offset=offset, hint=_CUT_HINT)
        flaw = Flaw.TORN if is_cut else Flaw.GARBAGE
        cause = f"the file ends in {scanner.end - offset:,} bytes that are not commands: {error.cause}"
    else:
        flaw = Flaw.LENGTH if is_cut else Flaw.HOLE
        cause = (
            f"the file is damaged in the middle: {error.cause}, yet valid records follow at offset {sound}"
        )
    return LogDamage(flaw, cause, path=source.name, offset=offset)


def _tail(source: Input, scanner: Scanner, start: int, size: int, *, is_torn: bool) -> LogDamage:
    offset, has_zeros = scanner.committed, scanner.end < size
    # A seal ends a whole write, so the EXEC was once there.
    if scanner.in_transaction and any(MARK in b for _, b in blocks(source, offset, scanner.end, len(MARK))):
        return LogDamage(Flaw.SEAL, "a sealed transaction has no EXEC", path=source.name, offset=offset)
    if has_zeros:
        flaw = Flaw.TORN_INTO_ZEROS if is_torn else Flaw.ZEROS
    elif is_torn and scanner.in_annotation and not scanner.in_transaction:
        flaw = Flaw.TORN_ANNOTATION
    elif start and not _has_commands(source, start, offset) and has_preamble(source.head):
        flaw = Flaw.TORN_AFTER_PREAMBLE
    elif scanner.in_transaction:
        flaw = Flaw.TORN_TRANSACTION if is_torn else Flaw.OPEN_TRANSACTION
    else:
        flaw = Flaw.TORN
    name = flaw.kind.replace("_", " ")
    cause = f"the file has a {name}: its last {size - offset:,} bytes are {flaw.words}"
    return LogDamage(flaw, cause, path=source.name, offset=offset)


def _has_commands(source: Input, start: int, end: int) -> bool:
    try:
        return seek_offset(Scanner(cursor_at(source, start), end, Vocabulary()), start) is not None
    except StringTooLong:
        return True


def _next_sound_record(source: Input, start: int, end: int) -> int | None:
    """Finds the next valid record. A torn value that holds commands looks the same, and counts too."""
    tried = 0
    for offset, block in blocks(source, start, end, _OVERLAP_BYTES):
        for found in RECORD_START.finditer(block):
            tried += 1
            at = offset + found.start()
            with suppress(Damaged):
                if found[0].startswith(MARK) or tried > _MAX_CANDIDATES or _has_commands(source, at, end):
                    return at
    return None
