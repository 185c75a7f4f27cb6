"""Repairs an error of up to two neighbouring bytes in each sealed range, or in its seal."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from rdbkit.aof._scan import Scanner
from rdbkit.aof.reader import cursor_at, swallowed_seal
from rdbkit.aof.salvage.first_scan import Scan
from rdbkit.aof.seals import LINE, MARK, VERSION
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.crc_repair import Fix, only_fix
from rdbkit.damage.ranges import Spliced, crc_of, find_all, read_range
from rdbkit.errors import Error

_LONGEST_SEAL = 64
_TRIED_SEALS = 8
_OPENING = b"%b%d:" % (MARK, VERSION)
_TIME = slice(len(_OPENING), len(_OPENING) + 13)
_CRC_DIGITS = 16
_ODDS_OF_A_LIKE_SEAL = 2**-52


def mend_seals(source: Spliced, start: int, first: Scan | None) -> tuple[Spliced, list[Fix]]:
    fixes: list[Fix] = []
    if first is None:
        trouble = _first_trouble(source, start)
    else:
        trouble = _trouble_in(source, first.scanner, has_failed=first.error is not None)
    while trouble is not None:
        sealed, offset = trouble
        if fix := next(_fixes(source, sealed, offset), None):
            mended = source.patched(fix.offset, fix.data)
            if (trouble := _first_trouble(mended, sealed)) is None or trouble[0] > sealed:
                source = mended
                fixes.append(fix)
                continue
        lines = (
            (at, LINE.match(read_range(source, at, at + _LONGEST_SEAL))) for at in _seals(source, offset)
        )
        resumed = next((at + line.end() for at, line in lines if line), None)
        trouble = None if resumed is None else _first_trouble(source, resumed)
    return source, fixes


def _first_trouble(source: Spliced, start: int) -> tuple[int, int] | None:
    """Returns the end of the last good seal before the first fault, and the offset of that fault."""
    scanner = Scanner(
        cursor_at(source, start), source.size, Vocabulary(), crc_of_range=partial(crc_of, source)
    )
    try:
        scanner.skip_all()
    except Error:
        return _trouble_in(source, scanner, has_failed=True)
    return _trouble_in(source, scanner, has_failed=False)


def _trouble_in(source: Spliced, scanner: Scanner, *, has_failed: bool) -> tuple[int, int] | None:
    if span := swallowed_seal(source, scanner):
        return span.start, span.start
    return (scanner.seal_end, scanner.start) if has_failed else None


def _seals(source: Spliced, start: int) -> Iterator[int]:
    return (at - 1 for at in find_all(source, MARK[1:], start + 1, source.size))


def _fixes(source: Spliced, sealed: int, offset: int) -> Iterator[Fix]:
    places = chain([offset], *(islice(_seals(source, each), _TRIED_SEALS) for each in {offset, sealed}))
    for place in dict.fromkeys(places):
        line = read_range(source, place, place + _LONGEST_SEAL)
        claimed = re.match(rb":(\d{1,18}):", line[_TIME.stop :])
        for length in dict.fromkeys([place - sealed, min(int(claimed[1]) if claimed else 0, place - sealed)]):
            if length and (fix := _fix_under(source, place, line, length)):
                yield fix


def _fix_under(source: Spliced, place: int, line: bytes, length: int) -> Fix | None:
    """A seal's place and length determine all of it except its time and its CRC."""
    fields = _OPENING + line[_TIME] + b":%d:" % length
    digits = line[len(fields) : len(fields) + _CRC_DIGITS]
    if len(digits) < _CRC_DIGITS or len(_changed(line, fields + digits + b"\r\n")) > 2:
        return None
    start, end = place - length, place + len(fields)
    mended, odds = source.patched(place, fields + digits + b"\r\n"), _ODDS_OF_A_LIKE_SEAL
    if len(_changed(digits, right := b"%016x" % (crc := crc_of(mended, start, end)))) <= 2:
        mended, start = mended.patched(end, right), place
    elif re.fullmatch(rb"[0-9a-f]+", digits) and (fix := only_fix(mended, start, end, crc ^ int(digits, 16))):
        mended, odds, start = mended.patched(fix.offset, fix.data), fix.odds, min(fix.offset, place)
    else:
        return None
    before, after = (read_range(each, start, end + _CRC_DIGITS + 2) for each in (source, mended))
    changed = _changed(before, after)
    return (
        Fix(start + changed.start, after[changed.start : changed.stop], odds)
        if 0 < len(changed) <= 2
        else None
    )


def _changed(present: bytes, right: bytes) -> range:
    """Returns the range from the first byte that differs to the last, or all if `present` is too short."""
    if len(present) < len(right):
        return range(len(right))
    difference = (int.from_bytes(present[: len(right)]) ^ int.from_bytes(right)).to_bytes(len(right))
    return range(len(right) - len(difference.lstrip(b"\0")), len(difference.rstrip(b"\0")))
