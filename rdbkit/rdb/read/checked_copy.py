"""Copies an RDB byte for byte, and checks it in the same pass."""

import io
from typing import NamedTuple, cast

from rdbkit.errors import Unsupported
from rdbkit.io.inputs import Input
from rdbkit.io.relays import Write
from rdbkit.rdb.dialects import UNIVERSAL_DIALECT
from rdbkit.rdb.grammar._walk import Opcode
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import check_for_keeping
from rdbkit.rdb.targets import LOSSLESS


class CheckedCopy(NamedTuple):
    keys: int | None  # This is None if only the checksum could be checked.
    faults: list[str]
    facts: Facts


def checked_copy(reader: Reader, write: Write, checker: Checker | None = None) -> CheckedCopy:
    """`write` gets each byte before the checker does."""
    tee = _Tee(reader.source, write)
    copy = Reader(Input(cast(io.BufferedIOBase, tee), reader.source.name), rendering=reader.facts.rendering)
    copy.facts.has_frame_checksum = reader.facts.has_frame_checksum
    keys, faults = check_for_keeping(copy, checker)
    if copy.facts.dialect is UNIVERSAL_DIALECT:
        _refuse_private_records(copy.facts, reader.source.name)
    return CheckedCopy(keys, faults, copy.facts)


def _refuse_private_records(facts: Facts, name: str) -> None:
    if Opcode.NO_EVICT in facts.opcodes or not all(map(LOSSLESS.knows, facts.encodings)):
        cause = (
            f"the lines hold data that is newer than {LOSSLESS.name}, so they cannot be stored as they are"
        )
        raise Unsupported(cause, path=name, hint="Convert them to a dump for their server, and back that up.")


class _Tee(io.RawIOBase):
    def __init__(self, source: Input, write: Write) -> None:
        self._source, self._write = source, write

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._source.readinto(buffer)
        self._write(buffer[:count])
        return count
