"""Defines version 1 of a differential backup's content. It is no RDB, so no server takes it for all the data.

    "RDBKIT-DIFF" | version (1) | frames
    frame = kind (1) | size (4) | payload

The first frame names the full backup. Frames of bytes then hold the new RDB without its unchanged keys and
its checksum. One frame among them says which keys of the full backup belong there. Numbers are little-endian.
"""

import io
import json
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from rdbkit.errors import Damaged, Truncated, Unsupported
from rdbkit.io.inputs import Input
from rdbkit.io.relays import Write

ENDING = ".diff"

_MAGIC, _VERSION = b"RDBKIT-DIFF", 1
_HEADING = struct.Struct("<BI")
_LONGEST_FRAME = (1 << 29) + 64
# These are the numbers of keys in the full backup and of those that are kept, and the database afterwards.
KEPT_COUNTS = struct.Struct("<QQQ")


class Kind(IntEnum):
    BASE = 1  # The payload is a Base as JSON.
    BYTES = 2
    KEPT = 3  # The payload is KEPT_COUNTS, and a bit for each key of the full backup in the order of its RDB.
    END = 4


class Base(NamedTuple):
    """Names the full backup, which lies beside the differential one."""

    file: str
    sha256: str


def is_differential(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def write_opening(write: Write, base: Base) -> None:
    write(_MAGIC + bytes([_VERSION]))
    write_frame(write, Kind.BASE, json.dumps(base._asdict()).encode())


def write_frame(write: Write, kind: Kind, payload: bytes | memoryview) -> None:
    write(_HEADING.pack(kind, len(payload)))
    write(payload)


def read_frames(source: Input) -> tuple[Base, Iterator[tuple[int, bytes]]]:
    """The frames end only when the whole file has been read, and so has passed its checksums."""
    if source.head[len(_MAGIC) :][:1] > bytes([_VERSION]):
        cause = "the differential backup is from a newer rdbkit"
        raise Unsupported(cause, path=source.name, hint="Upgrade rdbkit.")
    frames = _frames(io.BufferedReader(source), source.name)
    try:
        base = Base(**json.loads(next(frames, (0, b""))[1]))
        if "/" in base.file or not base.file.isprintable():
            raise ValueError(base.file)
    except (ValueError, TypeError, AttributeError):
        raise Damaged("the differential backup does not name its full backup", path=source.name) from None
    return base, frames


def _frames(stream: io.BufferedReader, name: str) -> Iterator[tuple[int, bytes]]:
    def read(size: int) -> bytes:
        if size > _LONGEST_FRAME or len(data := stream.read(size)) < size:
            raise Truncated("the differential backup is cut short", path=name)
        return data

    read(len(_MAGIC) + 1)
    while (heading := _HEADING.unpack(read(_HEADING.size)))[0] != Kind.END:
        yield heading[0], read(heading[1])
    if stream.read(1):
        raise Damaged("bytes follow the end of the differential backup", path=name)
