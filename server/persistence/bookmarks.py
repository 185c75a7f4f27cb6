"""Records where a replica's files end in its primary's stream, so that it can resume after a restart.

A dump has Redis's own fields for that. An AOF ends in the annotation `#REPL:1:ID:OFFSET:DB:CHECK` and a seal.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof import seals
from rdbkit.client.sync import Position
from rdbkit.kernels.crc64 import crc64

_LAST_LINES = re.compile(rb"#REPL:1:(\w{40}):(\d+):(\d+):\w{16}\r\n(?=%b\Z)" % seals.LINE.pattern)
_END_BYTES = 256


class Bookmark(NamedTuple):
    """`db` is the database that the stream has selected."""

    position: Position
    db: int

    @property
    def aux(self) -> dict[str, str]:
        replication_id, offset = self.position
        return {"repl-stream-db": str(self.db), "repl-id": replication_id, "repl-offset": str(offset)}

    def annotation(self, earlier_parts: int, place: int) -> bytes:
        """The check covers the offset and the earlier parts' `fingerprint`, so any edit invalidates it."""
        fields = b"#REPL:1:%b:%d:%d:" % (self.position.replication_id.encode(), self.position.offset, self.db)
        return b"%b%016x\r\n" % (fields, crc64(b"%b%d" % (fields, place), earlier_parts))


def fingerprint(parts: Iterable[Path]) -> int:
    """Hashes each part's size and last bytes, which include its checksum or its last seal."""
    return crc64(b"".join(b"%d:%b" % _end_of(path) for path in parts), 0)


def bookmark_of_dump(aux: Mapping[bytes, bytes]) -> Bookmark | None:
    fields = b":".join(aux.get(name, b"") for name in (b"repl-id", b"repl-offset", b"repl-stream-db"))
    found = re.fullmatch(rb"(\w{40}):(\d{1,19}):(\d{1,9})", fields)
    return _bookmark(found) if found else None


def bookmark_of_log(parts: Sequence[Path]) -> Bookmark | None:
    start, end = _end_of(parts[-1])
    if (found := _LAST_LINES.search(end)) is None:
        return None
    bookmark = _bookmark(found)
    is_in_place = found[0] == bookmark.annotation(fingerprint(parts[:-1]), start + found.start())
    return bookmark if is_in_place else None


def _bookmark(fields: re.Match[bytes]) -> Bookmark:
    return Bookmark(Position(fields[1].decode(), int(fields[2])), int(fields[3]))


def _end_of(path: Path) -> tuple[int, bytes]:
    """Returns the offset of the file's last bytes, and those bytes."""
    with path.open("rb") as file:
        return file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, 0)), file.read()
