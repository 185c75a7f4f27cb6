"""Writes and opens the index of a full backup, which has a row for each key and is too large for the memory.

An index is only a cache on the host that makes the backups. It holds the secret of its hashes, so it never
goes into the store. It is the sorted rows, the first row of each bucket, a JSON object, that object's size (4
bytes), and an XXH3 of all that (8 bytes).
"""

import json
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import IO, NamedTuple

from xxhash import xxh3_64

from rdbkit.errors import Damaged
from rdbkit.io.random_access import FileAccess
from rdbkit.version import VERSION
from rdbtool.differential._rows import ROW_BYTES, count_buckets, has_repeat, sorted_rows

_FORMAT = f"rdbkit-index 1, by {VERSION}"  # Another release may have other digests, so it makes its own.
_PARTITION_BITS = 8
_ROWS_IN_BUCKET, _MOST_BUCKET_BITS = 16, 21
_TAIL_BYTES = 12


class Index(NamedTuple):
    file: IO[bytes]
    secret: bytes
    origin: str  # Keys can be carried only between RDBs with the same origin.
    edges: "array[int]"


class RowSorter:
    """Sorts any number of rows through a temporary file, which the caller must close."""

    def __init__(self, directory: Path | None) -> None:
        import tempfile

        self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        self._runs: list[list[int]] = []  # Each has the offsets of its partitions, and of its end.
        self.count = 0
        self.failure: OSError | None = None  # A full disk must not end the backup.

    def close(self) -> None:
        self._file.close()

    def add(self, ordered: bytearray) -> None:
        count_buckets(ordered, counts := _zeros(1 << _PARTITION_BITS))
        self._runs.append([ROW_BYTES * each for each in accumulate(counts, initial=self.count)])
        self.count += len(ordered) // ROW_BYTES
        rest = memoryview(ordered)
        try:
            while rest and self.failure is None:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            self.failure = error
            self._file.close()

    def partitions(self, name: str) -> Iterator[bytearray]:
        """Yields all rows in order. A key that is there twice raises Damaged."""
        if self.failure is not None:
            raise self.failure
        file = FileAccess(self._file.fileno())
        for number in range(1 << _PARTITION_BITS):
            parts = file.read_ranges([(run[number], run[number + 1]) for run in self._runs])
            if has_repeat(rows := sorted_rows(b"".join(parts), _PARTITION_BITS)):
                raise repeated_key(name)
            yield rows


def repeated_key(name: str) -> Damaged:
    hint = "`rdbtool verify` names the key."
    return Damaged("a key occurs twice in its database, which makes a server abort", path=name, hint=hint)


class IndexWriter:
    """The rows are written before the backup is whole, and the ending only when its hash is known."""

    def __init__(self, file: IO[bytes], sorter: RowSorter, name: str) -> None:
        self._file, self._digest = file, xxh3_64()
        counts = _zeros(1 << min((sorter.count // _ROWS_IN_BUCKET).bit_length(), _MOST_BUCKET_BITS))
        for rows in sorter.partitions(name):
            count_buckets(rows, counts)
            self._write(rows)
        self._edges, self._count = array("I", accumulate(counts, initial=0)), sorter.count
        self._write(self._edges.tobytes())

    def finish(self, backup_sha256: str, secret: bytes, origin: str) -> Index:
        about = {"format": _FORMAT, "of": backup_sha256, "secret": secret.hex(), "origin": origin}
        text = json.dumps(about | {"keys": self._count}).encode()
        self._write(text + len(text).to_bytes(4, "little"))
        self._file.write(self._digest.digest())
        self._file.flush()
        return Index(self._file, secret, origin, self._edges)

    def _write(self, data: bytes | bytearray) -> None:
        self._digest.update(data)
        self._file.write(data)


def read_index(file: IO[bytes], backup_sha256: str) -> Index | None:
    """Returns None unless this is the undamaged index of that backup."""
    access, digest = FileAccess(file.fileno()), xxh3_64()
    if (end := access.size - _TAIL_BYTES) < 0:
        return None
    start = end - min(int.from_bytes(access.read(end, end + 4), "little"), end, 1 << 16)
    with suppress(ValueError, KeyError, TypeError):
        about = json.loads(access.read(start, end))
        if (about["format"], about["of"]) == (_FORMAT, backup_sha256):
            for chunk in access.chunks(0, end + 4):
                digest.update(chunk)
            if digest.digest() == access.read(end + 4, access.size):
                edges = array("I", access.read(about["keys"] * ROW_BYTES, start))
                return Index(file, bytes.fromhex(about["secret"]), about["origin"], edges)
    return None


def _zeros(count: int) -> "array[int]":
    return array("I", bytes(4 * count))
