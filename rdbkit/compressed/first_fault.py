"""Finds where a decompressed dump or AOF first goes wrong, which helps to locate a flipped bit."""

import re
from functools import partial
from typing import NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof.locate import begins_with_commands
from rdbkit.aof.reader import cursor_at
from rdbkit.aof.seals import MARK
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.damage.ranges import crc_of, find_all, read_range
from rdbkit.errors import BadChecksum, Error
from rdbkit.io.inputs import Input
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.reader import MARKER, MARKER_BYTES, Reader

_CRC_BYTES = 8
_SEAL = re.compile(MARK + rb"\d+:\d+:(\d+):([0-9a-f]{16})")
_LONGEST_SEAL = 64


class Fault(NamedTuple):
    """A record breaks near the offset `near`. The CRC-64 of `span` is wrong by `syndrome`, if at all."""

    near: int | None = None
    span: range = range(0)
    syndrome: int = 0


def first_fault(content: Input) -> Fault | None:
    if begins_with_commands(content.head):
        return _fault_in_commands(content, 0)
    try:
        facts = Reader(content.reopened(), is_preamble=True).visit(Checker())
    except BadChecksum as error:
        return _under_checksum(content, None, (error.offset or 0) + _CRC_BYTES)
    except Error as error:
        end = (content.size or 0) - (MARKER_BYTES if MARKER.search(content.tail()) else 0)
        is_dump = not content.tail().endswith(b"\r\n") and any(read_range(content, end - _CRC_BYTES, end))
        return _under_checksum(content, error.offset or 0, end) if is_dump else Fault(error.offset or 0)
    return _fault_in_commands(content, facts.size)


def _under_checksum(content: Input, near: int | None, end: int) -> Fault:
    return Fault(near, range(end), crc_of(content, 0, end))


def _fault_in_commands(content: Input, start: int) -> Fault | None:
    end, checker = content.size or 0, partial(crc_of, content)
    scanner = Scanner(cursor_at(content, start), end, Vocabulary(), crc_of_range=checker)
    try:
        scanner.skip_all()
    except Error:
        return _under_next_seal(content, scanner.start)
    offsets = [verb.first_at for verb in scanner.verbs.values() if verb.count and verb.signature is None]
    offsets += [scanner.misfit[0]] if scanner.misfit else []
    offsets += [each.stop for each in scanner.unsealed]  # A damaged seal may look like another annotation.
    return Fault(min(offsets)) if offsets else None


def _under_next_seal(content: Input, near: int) -> Fault:
    at = next(find_all(content, MARK, near, content.size or 0), near)
    if (line := _SEAL.match(read_range(content, at, at + _LONGEST_SEAL))) is None:
        return Fault(near)
    span = range(max(at - int(line[1]), 0), at + line.start(2))
    return Fault(near, span, crc_of(content, span.start, span.stop) ^ int(line[2], 16))
