"""Reads and writes an archive's index, and computes the spans of time that can be recovered.

A file is part of the archive only once the index lists it.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from rdbkit.aof.locate import INDEX_NAME
from rdbkit.aof.log import Gap
from rdbkit.errors import Damaged
from rdbkit.io.metadata_files import MetadataFormat, typed

if TYPE_CHECKING:
    from rdbkit.io.stores import Store

READERS_NAME = "readers.lock"  # Nothing is pruned while a reader has a shared lock on this file.
FILE_NAME = re.compile(r"(\d{10})\.(aof|aof\.lz4|base\.rdb\.lz4)")
BY_HAND = "A base and the segments from its number on, each through `lz4 -dcf` and joined, are one AOF."

FORMAT = MetadataFormat("rdbkit-archive", 2, "an archive", longest_bytes=256 << 20, hint=BY_HAND)
_LATE = "the commands of that time arrived late, and do not say when they ran"
_REPLACED = "another server had taken over from the one that was followed"


@dataclass(frozen=True)
class Base:
    """Describes a snapshot of the dataset as it was before a segment's first command."""

    rdb_bytes: int
    keys: int
    source: str | None  # This server sent the base. It is None if the base was made from earlier segments.
    cause: str | None  # This says why the server could not continue from the previous segment.
    sync: str | None = None  # The kind of full sync is "disk" or "diskless".
    created_at_ms: int | None = None  # This is by the clock of the server that sent the base.


@dataclass(frozen=True)
class Segment:
    """The replication ID, the offset and the database are those at the start of the segment."""

    number: int
    first_ms: int
    replication_id: str
    offset: int
    db: int
    is_late: bool  # The server did not show when the commands ran, so their times are only upper bounds.
    base: Base | None
    last_ms: int | None  # This field and the later ones are set when the segment is closed.
    size: int
    writes: int  # This counts all commands except SELECT.
    lag_ms: int | None = None  # A time in the segment is late by at most this much. None means unknown.
    # After this time, this segment and earlier ones may be from a master that was replaced.
    diverged_ms: int | None = None

    @property
    def name(self) -> str:
        """After compression, the file's name is this plus `.lz4`."""
        return f"{self.number:010}.aof"

    @property
    def base_name(self) -> str:
        return base_name(self.number)

    @property
    def starts_anew(self) -> bool:
        return self.base is not None and self.base.source is not None


def base_name(number: int) -> str:
    return f"{number:010}.base.rdb.lz4"


def encode_index(segments: Sequence[Segment]) -> bytes:
    lines = ",\n".join(json.dumps(asdict(each)) for each in segments)
    heading = f'"format": "{FORMAT.name}", "version": {FORMAT.newest_version}'
    return f'{{{heading}, "segments": [\n{lines}\n]}}\n'.encode()


def read_index(store: "Store") -> list[Segment]:
    with FORMAT.read(store, INDEX_NAME) as document:
        segments = typed(document["segments"], list[Segment])
    first = segments[0].number if segments else 0
    if (
        any(each.number != number for number, each in enumerate(segments, first))
        or any(each.last_ms is None for each in segments[:-1])
        or (segments and segments[0].base is None)
    ):
        raise Damaged(
            "the archive's segments do not form an unbroken sequence after a base",
            path=store.locate(INDEX_NAME),
            hint=BY_HAND,
        )
    return segments


def spans_and_gaps(segments: Sequence[Segment]) -> tuple[list[tuple[int, int]], list[Gap]]:
    """Every segment must have its `last_ms`. One gap lies between each pair of neighbouring spans."""
    spans: list[tuple[int, int]] = []
    gaps: list[Gap] = []
    broken_by: str | None = None

    def reach(first_ms: int, last_ms: int, lost_to: str | None) -> None:
        nonlocal broken_by
        if spans and not (broken_by or lost_to):
            spans[-1] = spans[-1][0], last_ms
            return
        if spans:
            gaps.append(
                Gap(spans[-1][1], first_ms, "lost" if lost_to else "untimed", lost_to or broken_by or "")
            )
        spans.append((first_ms, last_ms))
        broken_by = None

    for segment in segments:
        if segment.base is not None and segment.starts_anew:
            reach(segment.first_ms, segment.first_ms, segment.base.cause or "the server sent a new base")
        if not segment.is_late:
            reach(segment.first_ms, segment.last_ms or segment.first_ms, None)
        elif segment.writes:
            broken_by = broken_by or _LATE
        if segment.diverged_ms is not None and spans:
            while gaps and spans[-1][0] > segment.diverged_ms:
                del spans[-1], gaps[-1]
            first_ms, last_ms = spans[-1]
            spans[-1], broken_by = (first_ms, max(first_ms, min(last_ms, segment.diverged_ms))), _REPLACED
    return spans, gaps
