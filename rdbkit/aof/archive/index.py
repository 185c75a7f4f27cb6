"""Reads and writes an archive's index, and computes the spans of time that can be recovered.

A file is part of the archive only once the index lists it.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from rdbkit.aof.locate import INDEX_NAME
from rdbkit.aof.log import Gap
from rdbkit.errors import Damaged
from rdbkit.io.encryption import ENDING
from rdbkit.io.metadata_files import MetadataFormat, typed

if TYPE_CHECKING:
    from rdbkit.io.stores import Store

READERS_NAME = "readers.lock"  # Nothing is pruned while a reader has a shared lock on this file.
FILE_NAME = re.compile(r"(\d{10})(?:-\d+)?\.(aof|pieces|(aof|base\.rdb)\.lz4(\.age)?)")
BY_HAND = "A base and the segments from its number on, each through `lz4 -dcf` and joined, are one AOF."

FORMAT = MetadataFormat("rdbkit-archive", 3, "an archive", longest_bytes=256 << 20, hint=BY_HAND)
_GENERATIONS = "index"
_GENERATION = re.compile(_GENERATIONS + r"/(\d{7})(?:/(\d{3})\.json)?")
_ATTEMPTS = 10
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
    sha256: str | None = None  # A follower without the private key checks the file by this.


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
    def starts_anew(self) -> bool:
        return self.base is not None and self.base.source is not None


@dataclass(frozen=True)
class Index:
    """A copy never overwrites a file, so each change of its index is a new generation, in a new file."""

    segments: list[Segment]
    recipients: list[str] = field(default_factory=list)  # The newest files are encrypted to these keys.
    is_copy: bool = False
    # A copy has dropped these files, and deletes each at its time, when their readers should be done.
    retired: dict[str, int] = field(default_factory=dict)
    generation: int = 0

    @property
    def name(self) -> str:
        """Folders keep each listing short, even if no generation can ever be deleted."""
        folder, file = divmod(self.generation, 1000)
        return f"{_GENERATIONS}/{folder:07}/{file:03}.json" if self.generation else INDEX_NAME

    def as_json(self) -> bytes:
        others, version = FORMAT.oldest_form(_heading_of(self), _heading_of(Index([])))
        heading = json.dumps({"format": FORMAT.name, "version": version, **others}).removesuffix("}")
        lines = ",\n".join(json.dumps(asdict(each)) for each in self.segments)
        return f'{heading}, "segments": [\n{lines}\n]}}\n'.encode()


def _heading_of(index: Index) -> dict[str, object]:
    return {name: each for name, each in vars(index).items() if name != "segments"}


def base_name(number: int, *, is_encrypted: bool) -> str:
    return f"{number:010}.base.rdb.lz4{ENDING if is_encrypted else ''}"


def read_index(store: "Store", *, is_newest: bool = True) -> Index:
    """The first generation of a copy's index says only what kind of archive this is."""
    if not ((first := _read(store, INDEX_NAME)).is_copy and is_newest):
        return first
    for _ in range(_ATTEMPTS):
        with suppress(FileNotFoundError):  # A newer generation has replaced the one that was listed.
            return _read(store, replace(first, generation=_newest_generation(store)).name)
    raise Damaged("the copy lists an index that cannot be read", path=store.locate(_GENERATIONS))


def unlisted_history(store: "Store", segments: Sequence[Segment]) -> list[str]:
    """Returns the files after the last listed segment, if they have commands. An old index leaves such."""
    last = segments[-1].number if segments else 0
    later = [found for found in map(FILE_NAME.fullmatch, store.list()) if found and int(found[1]) > last]
    has_commands = any(found[3] != "base.rdb" and store.size(found[0]) for found in later)
    return [found[0] for found in later] if has_commands else []


def _newest_generation(store: "Store") -> int:
    def listed(folder: str) -> list[re.Match[str]]:
        with suppress(FileNotFoundError):
            return [*filter(None, map(_GENERATION.fullmatch, reversed(store.list(folder))))]
        return []

    files = (each for folder in listed(_GENERATIONS) for each in listed(folder[0]))
    return next((int(each[1] + each[2]) for each in files), 0)


def _read(store: "Store", name: str) -> Index:
    with FORMAT.read(store, name) as document:
        segments = (index := typed(document, Index)).segments
    first = segments[0].number if segments else 0
    if (
        any(each.number != number for number, each in enumerate(segments, first))
        or any(each.last_ms is None for each in segments[:-1])
        or (segments and segments[0].base is None)
    ):
        raise Damaged(
            "the archive's segments do not form an unbroken sequence after a base",
            path=store.locate(name),
            hint=BY_HAND,
        )
    return index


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
