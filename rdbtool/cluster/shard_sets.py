"""A set has each shard's snapshot as its server sent it, and a description that joins them as one RDB."""

import base64
import io
import json
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

from rdbkit.errors import Damaged, Truncated
from rdbkit.io.encryption import Identity, decrypted_bytes
from rdbkit.io.inputs import Chunks, Input, OnProgress
from rdbkit.io.metadata_files import MetadataFormat, described_directory, typed
from rdbkit.io.stores import Store
from rdbkit.kernels.crc64 import with_checksum
from rdbkit.rdb.dialects import HEADER_BYTES, TooNew
from rdbkit.rdb.grammar._pack import pack_length
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.read.diagnosis import parse_header
from rdbkit.rdb.read.reader import Reader
from rdbkit.stored.reading import StoredFile

FORMAT = MetadataFormat("rdbkit-cluster", 3, "a cluster's backup", longest_bytes=256 << 20)
DESCRIPTION = "cluster.json"

_CHUNK_BYTES = 1 << 20
_CHECKED_AT_ONCE = 4
_SINCE_VERSION_2: dict[str, object] = {"is_readable": True, "faults": []}
_SINCE_VERSION_3: dict[str, object] = {"is_encrypted": False}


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
    is_encrypted: bool = False  # If it is, so are `opening` and `closing`, since they hold functions.

    @property
    def spread_ms(self) -> int:
        times = [each.taken_at_ms for each in self.shards]
        return max(times) - min(times)

    @property
    def rdb_bytes(self) -> int:
        return sum(end - start for shard in self.shards for start, end in shard.ranges)

    @property
    def nodes(self) -> dict[str, tuple[int, int]]:
        """Maps each node that was read to the time and the number of keys of its snapshot."""
        return {each.source: (each.taken_at_ms, each.keys) for each in self.shards}

    def as_json(self) -> bytes:
        own, version = FORMAT.oldest_form(asdict(self), _SINCE_VERSION_2, _SINCE_VERSION_3)
        return json.dumps({"format": FORMAT.name, "version": version, **own}, indent=1).encode() + b"\n"


class SetFolder(NamedTuple):
    """The place of a set. The name is empty if the set is all that the store holds."""

    store: Store
    name: str = ""

    def name_of(self, file: str) -> str:
        return os.path.join(self.name, file)

    def names(self) -> list[str]:
        """Returns nothing if the folder is missing."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.store.list(self.name)
        return []

    def sizes(self) -> dict[str, int]:
        return {name: self.store.size(name) or 0 for name in self.names()}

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

    def shard_files(self, found: ShardSet, identities: Sequence[Identity]) -> list[StoredFile]:
        return [StoredFile(self.store, self.name_of(each.file), identities) for each in found.shards]


def require_shards(found: ShardSet, files: Sequence[StoredFile]) -> None:
    """Checks the hash of every shard."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_CHECKED_AT_ONCE) as pool:
        verdicts = list(pool.map(StoredFile.can_give, files, (each.sha256 for each in found.shards)))
    for shard, file, is_right in zip(found.shards, files, verdicts, strict=True):
        if not is_right:
            cause = f"the shard with slots {shard.slots} is missing, or is not the file that was written"
            hint = "The file of each other shard is a whole dump, and `rdbtool repair` salvages this one."
            raise Damaged(cause, path=file.shown_name, hint=hint)


def set_at(path: Path) -> Path | None:
    return described_directory(path, DESCRIPTION)


@contextmanager
def open_set(
    found: ShardSet, files: Sequence[StoredFile], name: str, on_progress: OnProgress | None
) -> Iterator[Input]:
    """Reads the set as one RDB. The next megabyte is decompressed while the previous one is parsed."""
    from concurrent.futures import ThreadPoolExecutor

    if not found.is_readable:
        hint = "Each shard's file is its server's own dump, and `rdbtool restore` lays it out for one node."
        raise TooNew("the shards have records that were too new to be read", path=name, hint=hint)

    def keys() -> Generator[bytes, None, None]:
        for shard, file in zip(found.shards, files, strict=True):
            yield from _keys_of(file, shard)

    def ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
        coming = pool.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = pool.submit(next, chunks, None)
            yield chunk

    def progress(done: int, _: int | None) -> None:
        if on_progress is not None:
            on_progress(done, found.rdb_bytes)

    opening, ending = map(base64.b64decode, (found.opening, found.closing))
    if found.is_encrypted:
        opening, ending = (decrypted_bytes(each, files[0].identities, name) for each in (opening, ending))
    with closing(keys()) as body, ThreadPoolExecutor(1) as pool:
        chunks = Chunks(ahead(with_checksum(chain([opening], body, [ending + b"\xff"]))))
        yield Input(cast(io.BufferedIOBase, chunks), name, progress)


def _keys_of(file: StoredFile, shard: Shard) -> Iterator[bytes]:
    from rdbkit.rdb.write.expand import expanded_keys, template_records

    with file.open() as source:
        if not (templates := _templates_of(file, source)):
            yield from _ranges_of(source, shard)
            return
        # Each shard numbers its templates by itself, so its hashes cannot be joined as they are.
        opening = [source.head[:HEADER_BYTES], template_records(templates)]
        alone = Chunks(with_checksum(chain(opening, _ranges_of(source, shard), [b"\xff"])))
        yield from expanded_keys(Reader(Input(cast(io.BufferedIOBase, alone), source.name)))


def _templates_of(file: StoredFile, source: Input) -> dict[int, tuple[bytes, ...]]:
    dialect, version = parse_header(source.head)
    if Opcode.TEMPLATE not in dialect.opcode_table(version):
        return {}
    with file.open() as again:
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
