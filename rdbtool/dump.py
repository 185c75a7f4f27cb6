"""Writes a dataset as JSON Lines, CSV or RESP."""

from dataclasses import dataclass, field

from rdbkit._buffer import Sink
from rdbkit._filter import KeyFilter
from rdbkit.errors import Error
from rdbkit.jsonl._lines import LineFormatter
from rdbkit.jsonl.shapes import footer_line, header_line
from rdbkit.protocol._resp import write_commands
from rdbkit.protocol.rebuild import key_commands
from rdbkit.rdb._records import Record
from rdbkit.rdb.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.values import Function
from rdbtool._csv import RowFormatter
from rdbtool.report.memory import holder_of


@dataclass
class Dumped:
    keys: int = 0
    warnings: list[str] = field(default_factory=list)


def dump_jsonl(reader: Reader, selection: KeyFilter, out: Sink, *, framed: bool) -> Dumped:
    formatter = LineFormatter(out, with_extras=not selection.narrows)
    if framed:
        opening = reader.opening_facts()
        out.write(header_line(opening.created_at_ms, opening.own_target.name))
    reader.visit(formatter, selection)
    if framed:
        out.write(footer_line(formatter.keys + formatter.extras))
    return Dumped(formatter.keys)


def dump_csv(reader: Reader, selection: KeyFilter, out: Sink, target: Target | None = None) -> Dumped:
    formatter = RowFormatter(out, holder_of(reader, target))
    reader.visit(formatter, selection)
    return Dumped(formatter.keys)


def dump_resp(reader: Reader, selection: KeyFilter, out: Sink, *, replaces: bool = True) -> Dumped:
    """`replaces` deletes any key of the same name first."""
    dumped, db = Dumped(), None
    for batch in reader.batches(selection):
        for record in batch:
            if isinstance(record, Record):
                if record.db != db:
                    db = record.db
                    write_commands(out, [(b"SELECT", db)])
                _write_key(out, record, reader, replaces)
                dumped.keys += 1
            elif selection.narrows:
                continue
            elif isinstance(record, Function):
                write_commands(out, [(b"FUNCTION", b"LOAD", b"REPLACE", record.source)])
            else:
                dumped.warnings.append(
                    f"Module {record.module}'s own data is left out: no command carries it."
                )
    return dumped


def _write_key(out: Sink, record: Record, reader: Reader, replaces: bool) -> None:
    try:
        write_commands(out, key_commands(record, record._packed, reader.facts.version, replaces=replaces))
    except Error as error:
        error.path, error.key, error.offset = reader.source.name, record.key, None
        raise
