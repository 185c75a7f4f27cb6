"""A set: each shard's snapshot as its server sent it, and a description that makes one RDB of them."""

import base64
import hashlib
import io
import json
import operator
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import cast

from rdbkit.errors import Damaged, Truncated
from rdbkit.io.inputs import Chunks, Input, OnProgress, open_input
from rdbkit.io.metadata_files import described_directory, read_document, record_of
from rdbkit.kernels.crc64 import with_checksum
from rdbkit.rdb.dialects import TooNew
from rdbkit.rdb.grammar._pack import pack_length

FORMAT, VERSION = "rdbkit-cluster", 2  # version 1 is still written for a set that needs no later field
DESCRIPTION = "cluster.json"

_LONGEST_DESCRIPTION = 256 << 20
_CHUNK_BYTES = 1 << 20
_SINCE_VERSION_2: dict[str, object] = {"is_readable": True, "faults": []}


@dataclass(frozen=True)
class Shard:
    file: str
    slots: str
    source: str
    from_replica: bool
    taken_at_ms: int
    keys: int  # that count
    left_out: int  # keys that are another shard's
    bytes: int
    sha256: str
    db: int  # of its first key
    ranges: list[list[int]]  # of its plain RDB, with the keys that count

    def is_intact_in(self, directory: Path) -> bool:
        return (directory / self.file).is_file() and sha256_of(directory / self.file) == self.sha256


@dataclass(frozen=True)
class ShardSet:
    """In Base64, `opening` is the RDB before the keys, and `closing` the modules' data after them."""

    producer: str | None
    point_in_time: bool
    shards: list[Shard]
    opening: str
    closing: str
    is_readable: bool  # not if some shard has records that are too new; then no shard has ranges
    faults: list[str]  # only such as the shards' own servers load
    sync: str | None = None  # "disk" if any shard came by that kind

    @property
    def spread_ms(self) -> int:
        times = [each.taken_at_ms for each in self.shards]
        return max(times) - min(times)

    @property
    def rdb_bytes(self) -> int:
        return sum(end - start for shard in self.shards for start, end in shard.ranges)

    def as_json(self) -> bytes:
        own, version = asdict(self), VERSION
        if _SINCE_VERSION_2.items() <= own.items():
            own, version = {name: own[name] for name in own if name not in _SINCE_VERSION_2}, 1
        return json.dumps({"format": FORMAT, "version": version, **own}, indent=1).encode() + b"\n"


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def set_at(path: Path) -> Path | None:
    return described_directory(path, DESCRIPTION)


def read_description(directory: Path) -> ShardSet:
    path = directory / DESCRIPTION
    with read_document(path, FORMAT, VERSION, "a cluster's backup", limit=_LONGEST_DESCRIPTION) as document:
        shards = [record_of(Shard, each) for each in document["shards"]]
        found = record_of(ShardSet, {**_SINCE_VERSION_2, "sync": None, **document, "shards": shards})
        _check_fields(found)
    return found


def read_set(directory: Path) -> ShardSet:
    """It has checked every shard's hash."""
    from concurrent.futures import ThreadPoolExecutor

    found = read_description(directory)
    with ThreadPoolExecutor() as pool:
        verdicts = list(pool.map(lambda shard: shard.is_intact_in(directory), found.shards))
    if not all(verdicts):
        shard = found.shards[verdicts.index(False)]
        cause = f"the shard with slots {shard.slots} is missing, or is not the file that was written"
        hint = "Each other shard's file is a dump by itself, and `rdbtool repair` salvages this one."
        raise Damaged(cause, path=str(directory / shard.file), hint=hint)
    return found


def _check_fields(found: ShardSet) -> None:
    for text in (found.opening, found.closing):
        base64.b64decode(text, validate=True)
    for shard in found.shards:
        edges = [operator.index(edge) for start, end in shard.ranges for edge in (start, end)]
        if "/" in shard.file or edges != sorted(edges):
            raise ValueError(shard.file)


@contextmanager
def open_set(directory: Path, found: ShardSet, name: str, on_progress: OnProgress | None) -> Iterator[Input]:
    """As one RDB. The next megabyte is decompressed while the last is being walked."""
    from concurrent.futures import ThreadPoolExecutor

    if not found.is_readable:
        hint = "Each shard's file is its server's own dump, and `rdbtool restore` lays it out for one node."
        raise TooNew("its shards have records that were too new to be read", path=name, hint=hint)

    def keys() -> Generator[bytes, None, None]:
        for shard in found.shards:
            yield from _keys_of(directory, shard)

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


def _keys_of(directory: Path, shard: Shard) -> Iterator[bytes]:
    with open_input(directory / shard.file) as source:
        yield b"\xfe" + pack_length(shard.db)
        for start, end in shard.ranges:
            for goal, counts in ((start, False), (end, True)):
                while source.position < goal:
                    if not (chunk := source.read(min(goal - source.position, _CHUNK_BYTES))):
                        raise Truncated(f"it ends before {DESCRIPTION} says", path=source.name)
                    yield from [chunk] * counts
