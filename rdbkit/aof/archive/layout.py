"""Names the files of an archive, which may be encrypted, and may be the copy of another."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from rdbkit.aof.archive.index import Index, Segment, base_name
from rdbkit.io.encryption import ENDING, Identity
from rdbkit.io.stores import Store

_CHUNK = re.compile(r"(?s).*/(\d+(?:-\d+){5})")


class Extent(NamedTuple):
    """Says how far an open segment has got. `stored` is the size of its file, which may be encrypted."""

    size: int
    stored: int
    writes: int
    last_ms: int
    lag_ms: int


class Chunk(NamedTuple):
    """An object cannot grow, so a copy has an open segment in chunks. This one begins at `start`."""

    start: int
    extent: Extent

    @property
    def name(self) -> str:
        """The names sort in the order of the bytes."""
        return "-".join((f"{self.start:012}", f"{self.extent.size:012}", *map(str, self.extent[1:])))


@dataclass(frozen=True)
class Layout:
    store: Store
    is_encrypted: bool = False
    is_copy: bool = False
    identities: Sequence[Identity] = ()

    @classmethod
    def of(cls, store: Store, index: Index, identities: Sequence[Identity] = ()) -> "Layout":
        return cls(store, bool(index.recipients), index.is_copy, identities)

    def base(self, segment: Segment) -> str:
        return self._marked(segment, base_name(segment.number, is_encrypted=self.is_encrypted))

    def growing(self, segment: Segment) -> str:
        """The follower appends to this file. If it is encrypted, a crash leaves it as the only one."""
        return self._marked(segment, f"{segment.number:010}.pieces" if self.is_encrypted else segment.name)

    def closed(self, segment: Segment) -> str:
        return self._marked(segment, f"{segment.name}.lz4{ENDING if self.is_encrypted else ''}")

    def tail(self, segment: Segment) -> str:
        """This folder of a copy has the chunks."""
        return self._marked(segment, f"{segment.number:010}.tail")

    def chunks(self, segment: Segment) -> list[Chunk]:
        """Chunks overlap if an upload that seemed to fail did not."""
        with suppress(FileNotFoundError):
            found = filter(None, map(_CHUNK.fullmatch, self.store.list(self.tail(segment))))
            numbers = (map(int, each[1].split("-")) for each in found)
            return [Chunk(start, Extent(*rest)) for start, *rest in numbers]
        return []

    def _marked(self, segment: Segment, name: str) -> str:
        """In a copy, the time keeps a segment apart from what a lost follower left under the same number."""
        return name.replace(".", f"-{segment.first_ms}.", 1) if self.is_copy else name
