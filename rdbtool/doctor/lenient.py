"""Reads commands as a real server does, to learn what it makes of a file that our own reader stops in.

A server skips the two bytes after an argument unread, and takes any read past the end for a torn tail.
"""

import io
import re
from collections.abc import Callable
from typing import BinaryIO, Literal, NamedTuple

from rdbkit.aof.log import LogFile
from rdbkit.protocol.reach import named_databases
from rdbkit.protocol.signatures import Signature

_LINE_BYTES = 1023
_NUMBER = re.compile(rb".\s*([+-]?\d{1,18})", re.DOTALL)


class Ending(NamedTuple):
    how: Literal["whole", "torn", "malformed", "unknown command"]
    offset: int  # The server has run the commands before this offset.


class _Stop(Exception):
    def __init__(self, how: Literal["torn", "malformed"]) -> None:
        self.how = how


def read_as_server(
    part: LogFile, start: int, databases: int, is_known: Callable[[bytes], bool], out: BinaryIO
) -> Ending:
    """Writes the commands that take effect to `out`. One that names a missing database takes none."""
    file, queued, done = io.BufferedReader(part.source.section(start)), list[bytes](), start
    offset, in_transaction = start, False
    try:
        while line := file.readline(_LINE_BYTES):
            offset += len(line)
            if line.startswith(b"#"):
                continue
            argv = []
            if (count := _number(line, b"*")) < 1:
                raise _Stop("torn" if line == b"*" else "malformed")
            for _ in range(count):
                if not (line := file.readline(_LINE_BYTES)):
                    raise _Stop("torn")
                if (size := _number(line, b"$")) < 0:
                    raise _Stop("malformed")
                if (offset := offset + len(line) + size + 2) > part.size:
                    raise _Stop("torn")
                argv.append(file.read(size + 2)[:size])
            signature = _signature_of(part, argv)
            if not (signature.accepts(len(argv)) if signature else is_known(argv[0].upper())):
                return Ending("unknown command", done)
            name = signature.name if signature else ""
            in_transaction = name == "multi" or (in_transaction and name != "exec")
            if name not in ("multi", "exec") and all(db < databases for db in named_databases(name, argv)):
                queued += [b"*%d\r\n" % count, *(b"$%d\r\n%b\r\n" % (len(word), word) for word in argv)]
            if not in_transaction:
                out.writelines(queued)
                queued, done = [], offset
    except _Stop as stop:
        return Ending(stop.how, done)
    return Ending("torn" if in_transaction else "whole", done)


def _number(line: bytes, mark: bytes) -> int:
    if not line.startswith(mark):
        raise _Stop("malformed")
    return int(found[1]) if (found := _NUMBER.match(line)) else 0


def _signature_of(part: LogFile, argv: list[bytes]) -> Signature | None:
    words = argv[:2] if part.vocabulary.is_container(argv[0].upper()) else argv[:1]
    return part.vocabulary.signature_of(b" ".join(words).upper())
