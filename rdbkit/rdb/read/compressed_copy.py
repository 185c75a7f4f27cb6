"""Stores an RDB as an lz4 frame. A single pass streams, verifies, compresses and hashes it."""

import hashlib
import io
from typing import NamedTuple, cast

from rdbkit.errors import Unsupported
from rdbkit.io.inputs import Input
from rdbkit.io.lz4_writer import FrameWriter
from rdbkit.rdb.dialects import UNIVERSAL_DIALECT
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbkit.rdb.targets import LOSSLESS


class CompressedCopy(NamedTuple):
    keys: int | None  # This is None if only the checksum could be checked.
    faults: list[str]
    facts: Facts
    sha256: str  # This is the hash of the compressed bytes.


def write_compressed_copy(
    reader: Reader, file: io.BufferedIOBase, checker: Checker | None = None
) -> CompressedCopy:
    tee = _CompressingTee(reader.source, file)
    copy = Reader(Input(cast(io.BufferedIOBase, tee), reader.source.name), rendering=reader.facts.rendering)
    copy.facts.has_frame_checksum = reader.facts.has_frame_checksum
    keys, faults = check_for_keeping(copy, checker)
    if copy.facts.dialect is UNIVERSAL_DIALECT:
        _refuse_private_records(copy.facts, reader.source.name)
    tee.finish()
    return CompressedCopy(keys, faults, copy.facts, tee.digest.hexdigest())


def _refuse_private_records(facts: Facts, name: str) -> None:
    if Opcode.NO_EVICT in facts.opcodes or not all(map(LOSSLESS.knows, facts.encodings)):
        cause = (
            f"the lines hold data that is newer than {LOSSLESS.name}, so they cannot be stored as they are"
        )
        raise Unsupported(cause, path=name, hint="Convert them to a dump for their server, and back that up.")


class _CompressingTee(io.RawIOBase):
    """Passes a source through to a reader, and compresses each byte that passes."""

    def __init__(self, source: Input, file: io.BufferedIOBase) -> None:
        self._source, self._file, self.digest = source, file, hashlib.sha256()
        self._frame = FrameWriter(self._write)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._source.readinto(buffer)
        self._frame.add(buffer[:count])
        return count

    def finish(self) -> None:
        self._frame.finish()

    def _write(self, data: bytes) -> None:
        self.digest.update(data)
        self._file.write(data)
