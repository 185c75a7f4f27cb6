"""Formats one value as a dump line would, for a value that is in no file."""

from dataclasses import replace
from functools import cache

from rdbkit.jsonl._lines import LineFormatter
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.rdb.dialects import REDIS, Dialect
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._visitor import Encoding
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read.facts import Facts


def value_members(packed: Packed) -> bytes:
    """Returns `"value":...` and the members that go with it, such as the TTLs of fields."""
    dialect, out = _dialect_with(packed.encoding), Spool()
    nameless_key = b"".join([bytes([packed.encoding.code, 0]), *chunks_of(packed.body)])
    facts, formatter = Facts(dialect, dialect.versions[-1]), LineFormatter(out, with_extras=False)
    Walker(Cursor.over_bytes(nameless_key), dialect, facts, formatter).advance(1)
    line = b"".join(chunks_of(out.finish()))
    return line[line.index(b'"value":') : -len(b"}\n")]


@cache
def _dialect_with(encoding: Encoding) -> Dialect:
    return replace(REDIS, encodings={encoding: 1}, opcodes_since={})
