"""Formats one value as a dump line would, for a value that is in no file."""

import json
from dataclasses import replace
from functools import cache

from rdbkit.jsonl._lines import LineFormatter
from rdbkit.jsonl.shapes import metadata_json
from rdbkit.kernels._buffer import Spool, chunks_of
from rdbkit.rdb.dialects import REDIS, Dialect
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._visitor import Encoding
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.modules.decoded import plain
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.facts import Facts


def value_members(packed: Packed) -> bytes:
    """Returns `"value":...` and the members that go with it, such as the TTLs of fields."""
    dialect, out = _dialect_with(packed.encoding), Spool()
    nameless_key = b"".join([bytes([packed.encoding.code, 0]), *chunks_of(packed.body)])
    facts, formatter = Facts(dialect, dialect.versions[-1]), LineFormatter(out, with_extras=False)
    Walker(Cursor.over_bytes(nameless_key), dialect, facts, formatter).advance(1)
    line = b"".join(chunks_of(out.finish()))
    return line[line.index(b'"value":') : -len(b"}\n")]


def record_line(record: Record) -> bytes:
    """Returns a line with the members that a dump has for the key, without an ending."""
    members = {"db": record.db, "key": record.key, "type": record.type, "expires_at_ms": record.expires_at_ms}
    optional = {
        "idle_seconds": record.idle_seconds,
        "frequency": record.frequency,
        "no_evict": record.no_evict or None,
        "metadata": json.loads(metadata_json(record.metadata)) if record.metadata else None,
    }
    shown = {name: plain(value) for name, value in members.items()}
    shown |= {name: value for name, value in optional.items() if value is not None}
    return b"%b,%b}" % (json.dumps(shown, separators=(",", ":"))[:-1].encode(), value_members(record._packed))


@cache
def _dialect_with(encoding: Encoding) -> Dialect:
    return replace(REDIS, encodings={encoding: 1}, opcodes_since={})
