"""The commands in one file of a log, and how far they can be trusted."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof.seals import MARK
from rdbkit.errors import Damaged, Error, Truncated
from rdbkit.inputs import Input
from rdbkit.rdb._cursor import Cursor
from rdbkit.rdb.checksum import crc64

_BLOCK_BYTES = 1 << 20
_OVERLAP_BYTES = 64
_MAX_CANDIDATES = 1000
_RECORD_START = re.compile(
    rb"\*[1-9]\d{0,9}\r\n\$\d\d?\r\n[A-Za-z][\w.-]{1,40}\r\n|" + MARK + rb"\d+:\d+:\d+:\w{16}\r\n"
)


class Soundness(NamedTuple):
    """What lies past `end` is a tail that a crash left, and `tail` says of which kind."""

    end: int
    tail: str | None = None


def has_preamble(source: Input) -> bool:
    return source.head.startswith((b"REDIS", b"VALKEY"))


def commands_in(source: Input, start: int, end: int, *, checks_seals: bool = False) -> Scanner:
    """`source` is a plain file."""

    def crc_of_range(offset: int, length: int) -> int:
        crc = 0
        for _, block in _blocks(source, offset, offset + length):
            crc = crc64(block, crc)
        return crc

    cursor = Cursor.over_stream(source.section(start), offset=start)
    return Scanner(cursor, end, crc_of_range if checks_seals else None)


def check_commands(source: Input, start: int) -> Soundness:
    """Checks framing, transactions and seals from `start` on. Raises Damaged for more than a torn tail."""
    assert source.size is not None
    end = _start_of_zeros(source, start, source.size)
    scanner = commands_in(source, start, end, checks_seals=True)
    tail = "zero bytes" if end < source.size else None
    try:
        scanner.skip_all()
    except Error as error:
        error.path = source.name
        if not isinstance(error, Truncated):
            raise
        if (sound := _next_sound_record(source, scanner.start + 1, end)) is not None:
            cause = f"{error.cause}, yet sound records follow from offset {sound}: a length is damaged"
            raise Damaged(cause, path=source.name, offset=scanner.start) from None
        tail = "a torn command" + " and zero bytes" * bool(tail)
    if scanner.in_transaction:
        # A seal ends a whole write, so the EXEC was once there.
        if any(MARK in block for _, block in _blocks(source, scanner.committed, end, _OVERLAP_BYTES)):
            raise Damaged("a sealed transaction has no EXEC", path=source.name, offset=scanner.committed)
        tail = "an unfinished transaction"
    return Soundness(scanner.committed, tail)


def _blocks(source: Input, start: int, end: int, overlap: int = 0) -> Iterator[tuple[int, bytes]]:
    for offset in range(start, end, _BLOCK_BYTES):
        yield (
            offset,
            io.BufferedReader(source.section(offset)).read(min(_BLOCK_BYTES + overlap, end - offset)),
        )


def _start_of_zeros(source: Input, start: int, end: int) -> int:
    while end > start:
        offset, block = next(_blocks(source, max(end - _BLOCK_BYTES, start), end))
        if kept := len(block.rstrip(b"\0")):
            return offset + kept
        end = offset
    return start


def _next_sound_record(source: Input, start: int, end: int) -> int | None:
    """A torn value that itself holds commands looks the same, and is given the benefit of the doubt."""
    tried = 0
    for offset, block in _blocks(source, start, end, _OVERLAP_BYTES):
        for found in _RECORD_START.finditer(block):
            tried += 1
            with suppress(Damaged):
                if (
                    found[0].startswith(MARK)
                    or tried > _MAX_CANDIDATES
                    or next(commands_in(source, offset + found.start(), end))
                ):
                    return offset + found.start()
    return None
