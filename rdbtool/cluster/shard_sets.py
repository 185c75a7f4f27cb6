"""A set has each shard's snapshot as its server sent it, and a description that joins them as one RDB."""

import base64
import io
import json
import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

from rdbkit.errors import Damaged, Truncated
from rdbkit.io.inputs import Chunks, Input, OnProgress, open_input
from rdbkit.io.metadata_files import MetadataFormat, described_directory, typed
from rdbkit.io.stores import Store, sha256_of
from rdbkit.kernels.crc64 import with_checksum
from rdbkit.rdb.dialects import HEADER_BYTES, TooNew
from rdbkit.rdb.grammar._pack import pack_length
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.read.diagnosis import parse_header
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.write.expand import expanded_keys, template_records

FORMAT = MetadataFormat("rdbkit-cluster", 2, "a cluster's backup", longest_bytes=256 << 20)
DESCRIPTION = "cluster.json"

_CHUNK_BYTES = 1 << 20
_SINCE_VERSION_2: dict[str, object] = {"is_readable": True, "faults": []}


@dataclass(frozen=True)
class Shard:
    file: str
    slots: str
    source: str
    from_replica: bool
    taken_at_ms: int
    keys: int  # This does not count the keys that are left out.
    left_out: int  # These keys belong to another shard.
    bytes: int
    sha256: str
    db: int  # This is the database of the first key.
    ranges: list[tuple[int, int]]  # The keys lie in these byte ranges of the decompressed RDB.


@dataclass(frozen=True)
class ShardSet:
    """`opening` is the RDB before the keys, and `closing` is the module data after them. Both are Base64."""

    producer: str | None
    point_in_time: bool
    shards: list[Shard]
    opening: str
    closing: str
    # If a shard has records that are too new, this is False and no shard has ranges.
    is_readable: bool = True
    faults: list[str] = field(default_factory=list)  # The shards' own servers load all of these.
    sync: str | None = None  # This is "disk" if any shard needed a disk sync.

    @property
    def spread_ms(self) -> int:
        times = [each.taken_at_ms for each in self.shards]
        return max(times) - min(times)

    @property
    def rdb_bytes(self) -> int:
        return sum(end - start for shard in self.shards for start, end in shard.ranges)

    def as_json(self) -> bytes:
        """Version 1 is still written for a set that needs no later field."""
        own, version = asdict(self), FORMAT.newest_version
        if _SINCE_VERSION_2.items() <= own.items():
            own, version = {name: own[name] for name in own if name not in _SINCE_VERSION_2}, 1
        return json.dumps({"format": FORMAT.name, "version": version, **own}, indent=1).encode() + b"\n"


class SetFolder(NamedTuple):
    """The place of a set. The name is empty if the set is all that the store holds."""

    store: Store
    name: str = ""

    def name_of(self, file: str) -> str:
        return os.path.join(self.name, file)

    def sizes(self) -> dict[str, int]:
        """Returns the size of each file, or nothing if the folder is missing."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return {name: self.store.size(name) or 0 for name in self.store.list(self.name)}
        return {}

    def read_description(self) -> ShardSet:
        with FORMAT.read(self.store, self.name_of(DESCRIPTION)) as document:
            found = typed(document, ShardSet)
            for text in (found.opening, found.closing):
                base64.b64decode(text, validate=True)
            for shard in found.shards:
                edges = [edge for pair in shard.ranges for edge in pair]
                if "/" in shard.file or edges != sorted(edges):
                    raise ValueError(shard.file)
        return found

    def read_verified(self) -> ShardSet:
        """Reads the description, and checks the hash of every shard."""
        from concurrent.futures import ThreadPoolExecutor

        found = self.read_description()
        with ThreadPoolExecutor() as pool:
            verdicts = list(pool.map(self._is_intact, found.shards))
        if not all(verdicts):
            shard = found.shards[verdicts.index(False)]
            cause = f"the shard with slots {shard.slots} is missing, or is not the file that was written"
            hint = "The file of each other shard is a whole dump, and `rdbtool repair` salvages this one."
            raise Damaged(cause, path=self.store.locate(self.name_of(shard.file)), hint=hint)
        return found

    def _is_intact(self, shard: Shard) -> bool:
        name = self.name_of(shard.file)
        return self.store.size(name) is not None and sha256_of(self.store, name) == shard.sha256


def set_at(path: Path) -> Path | None:
    return described_directory(path, DESCRIPTION)


@contextmanager
def open_set(
    folder: SetFolder, found: ShardSet, name: str, on_progress: OnProgress | None
) -> Iterator[Input]:
    """Reads the set as one RDB. The next megabyte is decompressed while the previous one is parsed."""
    from concurrent.futures import ThreadPoolExecutor

    if not found.is_readable:
        hint = "Each shard's file is its server's own dump, and `rdbtool restore` lays it out for one node."
        raise TooNew("the shards have records that were too new to be read", path=name, hint=hint)

    def keys() -> Generator[bytes, None, None]:
        for shard in found.shards:
            yield from _keys_of(folder, shard)

    def ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk

    def progress(done: int, _: int | None) -> None:
        if on_progress is not None:
            on_progress(done, found.rdb_bytes)

    opening, ending = base64.b64decode(found.opening), base64.b64decode(found.closing) + b"\xff"
    with closing(keys()) as body, ThreadPoolExecutor(1) as pool:
        chunks = Chunks(ahead(with_checksum(chain([opening], body, [ending]))))
        yield Input(cast(io.BufferedIOBase, chunks), name, progress)


def _keys_of(folder: SetFolder, shard: Shard) -> Iterator[bytes]:
    name = folder.name_of(shard.file)
    with folder.store.read(name) as file, open_input(file, name=folder.store.locate(name)) as source:
        if not (templates := _templates_of(folder, shard, source)):
            yield from _ranges_of(source, shard)
            return
        # Each shard numbers its templates by itself, so its hashes cannot be joined as they are.
        opening = [source.head[:HEADER_BYTES], template_records(templates)]
        alone = Chunks(with_checksum(chain(opening, _ranges_of(source, shard), [b"\xff"])))
        yield from expanded_keys(Reader(Input(cast(io.BufferedIOBase, alone), source.name)))


def _templates_of(folder: SetFolder, shard: Shard, source: Input) -> dict[int, tuple[bytes, ...]]:
    dialect, version = parse_header(source.head)
    if Opcode.TEMPLATE not in dialect.opcode_table(version):
        return {}
    with folder.store.read(folder.name_of(shard.file)) as file, open_input(file, name=source.name) as again:
        reader = Reader(again)
        for _ in reader.batches():
            if reader.facts.encodings:  # The templates come before the first key.
                break
        return reader.facts.templates


def _ranges_of(source: Input, shard: Shard) -> Iterator[bytes]:
    yield b"\xfe" + pack_length(shard.db)
    for start, end in shard.ranges:
        for goal, counts in ((start, False), (end, True)):
            while source.position < goal:
                if not (chunk := source.read(min(goal - source.position, _CHUNK_BYTES))):
                    raise Truncated(f"the file ends before {DESCRIPTION} says", path=source.name)
                if counts:
                    yield chunk
