"""Makes the one pass over a snapshot, which either indexes its keys or compares them with an index."""

from collections import deque
from functools import partial

from rdbkit.io.relays import Write
from rdbkit.kernels._buffer import Sink
from rdbkit.rdb.dialects import DRAGONFLY, FIRST_CHECKSUM_VERSION, HEADER_BYTES
from rdbkit.rdb.read.checked_copy import CheckedCopy, checked_copy
from rdbkit.rdb.read.reader import Reader
from rdbtool.differential._indexer import Indexer
from rdbtool.differential._rows import ROW_BYTES, Matcher, sorted_rows
from rdbtool.differential.backlog import Backlog
from rdbtool.differential.frames import KEPT_COUNTS, Base, Kind, write_frame, write_opening
from rdbtool.differential.index import Index, RowSorter, repeated_key

_BATCH_KEYS, _BATCH_BYTES = 750_000, 32 << 20
_KEYDB_VERSION = 9
_CHECKSUM_BYTES = 8


def origin_of(reader: Reader) -> str | None:
    """Names the format and the release of a snapshot. Returns None if its keys cannot be carried singly."""
    facts = reader.opening_facts()
    if facts.is_newer or facts.dialect is DRAGONFLY or facts.version < FIRST_CHECKSUM_VERSION:
        return None
    return f"{reader.source.head[:HEADER_BYTES].decode('latin-1')} {facts.family} {facts.server_version}"


def indexed_copy(reader: Reader, write: Write, secret: bytes, sorter: RowSorter) -> CheckedCopy:
    """Repeated keys are found only when the caller reads the sorter's rows."""
    indexer = _indexer_for(reader, secret)

    def pass_on(data: bytes | memoryview) -> None:
        write(data)
        if indexer.waiting >= _BATCH_KEYS:
            sorter.add(sorted_rows(indexer.take()[0]))

    copy = checked_copy(reader, pass_on, indexer)
    sorter.add(sorted_rows(indexer.take()[0]))
    return copy


def write_differences(
    reader: Reader, write: Write, base: Base, index: Index, new_keys: RowSorter
) -> CheckedCopy:
    """The result describes the whole snapshot."""
    indexer, backlog = _indexer_for(reader, index.secret), Backlog()
    matcher, out = Matcher(index.file.fileno(), index.edges), Sink(partial(write_frame, write, Kind.BYTES))

    def settle() -> None:
        rows, extents = indexer.take()
        first_ordinal = indexer.key_count - len(rows) // ROW_BYTES
        runs, unknown = matcher.match(sorted_rows(rows), extents, first_ordinal)
        for start, end in zip(runs[::2], runs[1::2], strict=True):
            backlog.release(start, out.write)
            backlog.release(end, None)
        backlog.release(indexer.end, out.write)
        new_keys.add(unknown)

    def hold(data: bytes | memoryview) -> None:
        if indexer.waiting >= (1 if backlog.end - backlog.start > _BATCH_BYTES else _BATCH_KEYS):
            settle()
        backlog.append(data)

    write_opening(write, base)
    copy = checked_copy(reader, hold, indexer)
    settle()
    if matcher.has_repeat:
        raise repeated_key(reader.source.name)
    if new_keys.failure is None:
        deque(new_keys.partitions(reader.source.name), 0)
    out.drain()
    counts = KEPT_COUNTS.pack(index.edges[-1], matcher.kept_count, indexer.end_db)
    write_frame(write, Kind.KEPT, counts + matcher.kept)
    backlog.release(copy.facts.size - _CHECKSUM_BYTES, out.write)
    out.drain()
    write_frame(write, Kind.END, b"")
    return copy


def _indexer_for(reader: Reader, secret: bytes) -> Indexer:
    return Indexer(secret, may_be_keydb=reader.facts.version == _KEYDB_VERSION)
