"""Implements SCAN, and the options that HSCAN, SSCAN and ZSCAN share with it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rdbkit.rdb.read._packed import Packed
from server.core.arguments import Options, integer, matching
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types.base import Stored
from server.core.types.kinds import type_name

FINISHED_SCAN = (b"0", ())


@dataclass(slots=True)
class ScanOptions:
    count: int = 10
    pattern: bytes = b"*"
    type: bytes | None = None
    names_only: bool = False

    def chosen(self, names: Sequence[bytes]) -> list[bytes]:
        return matching(self.pattern, names)


def scan_cursor(text: bytes) -> int:
    if not re.fullmatch(rb"\s*\+?\d{1,40}|-0{1,40}", text) or int(text) >> 64:
        raise ReplyError("invalid cursor")
    return int(text)


def scan_options(arguments: Sequence[bytes], name: str) -> ScanOptions:
    found, options = ScanOptions(), Options(arguments)
    for word in options:
        if word == b"count":
            found.count = integer(options.operand())
        elif word == b"match":
            found.pattern = options.operand()
        elif word == b"type" and name == "scan":
            found.type = options.operand().lower()
        elif word == b"novalues":
            if name != "hscan":
                raise ReplyError("NOVALUES option can only be used in HSCAN")
            found.names_only = True
        else:
            raise syntax_error()
        if found.count < 1:
            raise syntax_error()
    return found


def stumble_on(c: Session, key: bytes) -> Stored | Packed | None:
    """Looks at a key that the client did not name. Its expiry opens no transaction in the log."""
    if (value := c.db.probe(key)) is None and c.queue is None:
        c.engine.commit()
    return value


@command("scan")
def scan(c: Session, position: bytes, *arguments: bytes) -> Reply:
    cursor, options = scan_cursor(position), scan_options(arguments, "scan")
    cursor, keys = c.db.keys.scan(cursor, options.count)
    alive = ((key, value) for key in options.chosen(keys) if (value := stumble_on(c, key)) is not None)
    return b"%d" % cursor, [key for key, value in alive if options.type in (None, type_name(value).lower())]
