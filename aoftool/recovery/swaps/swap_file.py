"""Reads and writes a list of swaps. A plan is such a file, and so is a rollback file.

The file is a header line and then entries. An entry is _HEAD and its CRC-64, and then the key, the two
payloads and their CRC-64.
"""

import os
import struct
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rdbkit.errors import BadChecksum, Refused, Unsupported, WrongFormat
from rdbkit.io.durable import sync_directory, sync_file
from rdbkit.io.locks import file_lock
from rdbkit.kernels.crc64 import crc64

_MAGIC = b"RDBKIT-ROLLBACK "
HEADER = _MAGIC + b"1\n"
# These are the kind, the database, the size of the key, and each version's deadline and size.
_HEAD = struct.Struct("<BQQqQqQ")
_CRC = struct.Struct("<Q")
_SWAP, _WITHDRAWAL = 1, 2  # A withdrawal has the number of an earlier entry in place of a database.
_NO_DEADLINE = -1


class Version(NamedTuple):
    payload: bytes = b""  # This is as DUMP gives it, or empty if there is no such key.
    deadline: int | None = None


ABSENT = Version()


class Swap(NamedTuple):
    db: int
    key: bytes
    expected: Version
    wanted: Version

    def reversed(self) -> "Swap":
        return Swap(self.db, self.key, self.wanted, self.expected)


def entry_of(swap: Swap, kind: int = _SWAP) -> bytes:
    db, key, (first, first_ms), (second, second_ms) = swap
    first_ms = _NO_DEADLINE if first_ms is None else first_ms
    second_ms = _NO_DEADLINE if second_ms is None else second_ms
    head, body = (
        _HEAD.pack(kind, db, len(key), first_ms, len(first), second_ms, len(second)),
        key + first + second,
    )
    return head + _CRC.pack(crc64(head, 0)) + body + _CRC.pack(crc64(body, 0))


def _read_header(file: BinaryIO, name: str) -> None:
    if (header := file.readline(len(HEADER) + 8)) != HEADER:
        if header.startswith(_MAGIC):
            raise Unsupported("this rollback file is from a newer release of rdbkit", path=name)
        raise WrongFormat("this is not a rollback file", path=name)


def _entries(file: BinaryIO, name: str) -> Iterator[tuple[int, Swap]]:
    """Ends before an entry that is cut short, which was never synced and so never applied."""
    head_size = _HEAD.size + _CRC.size
    while len(head := file.read(head_size)) == head_size:
        if crc64(head, 0):  # Bytes that end in their own CRC have the CRC 0.
            raise BadChecksum("an entry's checksum is wrong", path=name, offset=file.tell() - head_size)
        kind, db, key_size, first_ms, first_size, second_ms, second_size = _HEAD.unpack_from(head)
        end = (middle := key_size + first_size) + second_size
        if len(body := file.read(end + _CRC.size)) < end + _CRC.size:
            return
        if crc64(body, 0) or kind not in (_SWAP, _WITHDRAWAL):
            raise BadChecksum("an entry's checksum is wrong", path=name, offset=file.tell() - len(body))
        expected = Version(body[key_size:middle], None if first_ms == _NO_DEADLINE else first_ms)
        wanted = Version(body[middle:end], None if second_ms == _NO_DEADLINE else second_ms)
        yield kind, Swap(db, body[:key_size], expected, wanted)


def planned_swaps(paths: Iterable[Path]) -> Iterator[Swap]:
    for path in paths:
        with path.open("rb") as file:
            _read_header(file, str(path))
            yield from (swap for _, swap in _entries(file, str(path)))


def made_swaps(path: Path) -> Iterator[Swap]:
    """Checks a whole rollback file, and then yields the swaps that may have been made, the latest first."""
    with path.open("rb") as file:
        _read_header(file, str(path))
        starts, left_out = array("Q", [file.tell()]), set[int]()
        for number, (kind, swap) in enumerate(_entries(file, str(path))):
            starts.append(file.tell())
            left_out.update((number, swap.db) if kind == _WITHDRAWAL else ())
        for number in reversed(range(len(starts) - 1)):
            if number not in left_out:
                file.seek(starts[number])
                yield next(_entries(file, str(path)))[1]


class RollbackFile:
    """Adds to the file, so that a run that was interrupted and the run that finishes it can share one."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path, self._count = file, path, 0
        if not os.fstat(file.fileno()).st_size:
            file.write(HEADER)
            return
        end = len(HEADER)
        try:
            _read_header(file, str(path))
            for _ in _entries(file, str(path)):
                self._count, end = self._count + 1, file.tell()
        except WrongFormat:
            raise Refused("it exists, and is not a rollback file", path=str(path)) from None
        file.truncate(file.seek(end))

    def record(self, swaps: Iterable[Swap]) -> Iterator[int]:
        """Makes the swaps durable, and returns their numbers."""
        first = self._count
        self._append(map(entry_of, swaps))
        sync_directory(self._path.absolute().parent)
        return count(first)

    def withdraw(self, numbers: Iterable[int]) -> None:
        """Notes that these swaps were not made."""
        self._append(entry_of(Swap(number, b"", ABSENT, ABSENT), _WITHDRAWAL) for number in numbers)

    def _append(self, entries: Iterable[bytes]) -> None:
        for entry in entries:
            self._file.write(entry)
            self._count += 1
        self._file.flush()
        sync_file(self._file.fileno())


@contextmanager
def rollback_file(path: Path) -> Iterator[RollbackFile]:
    with file_lock(path, waits=True), open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        yield RollbackFile(file, path)
