"""Writes a dataset as JSON Lines, CSV or RESP."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rdbkit.errors import Error
from rdbkit.jsonl._lines import LineFormatter
from rdbkit.jsonl.shapes import failure_line, footer_line, header_line
from rdbkit.kernels._buffer import Sink, Spool, chunks_of
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol._resp import write_commands
from rdbkit.rdb.losses import Ledger, Loss, WouldLose
from rdbkit.rdb.memory.holders import holder_of
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write.rebuild_commands import count_uncommanded, key_commands, without_module_aux
from rdbkit.values import Function
from rdbtool.dump._csv import RowFormatter
from rdbtool.report._patterns import PrefixRules


class Dumped(NamedTuple):
    keys: int
    losses: list[Loss]


@contextmanager
def drained_at_failure(out: Sink) -> Iterator[None]:
    """Once output has begun, it goes on up to the fault. It would otherwise depend on the number of jobs."""
    try:
        yield
    except Error:
        if out.drained:
            out.drain()
        raise


def dump_jsonl(reader: Reader, selection: KeyFilter, out: Sink, *, framed: bool, allow_loss: bool) -> Dumped:
    formatter = LineFormatter(out, with_extras=not selection.narrows)
    if framed:
        opening = reader.opening_facts()
        out.write(header_line(opening.created_at_ms, opening.own_target.name))
    with drained_at_failure(out):
        losses = reader.visit(formatter, selection).uncarried.losses
        if losses and not allow_loss:
            raise refusal_of("JSON Lines", losses)
    if framed:
        out.write(footer_line(formatter.keys + formatter.extras))
    return Dumped(formatter.keys, losses)


def dump_csv(
    reader: Reader,
    selection: KeyFilter,
    out: Sink,
    target: Target | None = None,
    rules: PrefixRules | None = None,
) -> Dumped:
    formatter = RowFormatter(out, holder_of(reader, target), rules or PrefixRules())
    with drained_at_failure(out):
        reader.visit(formatter, selection)
    return Dumped(formatter.keys, [])


def check_for_resp(reader: Reader, selection: KeyFilter, *, allow_loss: bool) -> list[Loss]:
    """Checks the whole source first, since a server cannot take back commands after a later error."""
    ledger, target = Ledger(), reader.opening_facts().own_target
    for batch in reader.batches(selection, checked=True):
        if not selection.narrows:
            without_module_aux(batch, ledger)
        for record in batch:
            if isinstance(record, Record):
                count_uncommanded(record, target, ledger)
    ledger.add(reader.facts.uncarried.losses)
    if ledger.losses and not allow_loss:
        raise refusal_of("RESP", ledger.losses)
    return ledger.losses


def dump_resp(reader: Reader, selection: KeyFilter, out: Sink, *, replaces: bool = True) -> int:
    """Returns the number of keys. With `replaces`, each key is deleted before it is written."""
    keys, db, target = 0, None, reader.opening_facts().own_target
    for batch in reader.batches(selection):
        for record in batch:
            if isinstance(record, Record) and record.type != "foreign":
                if record.db != db:
                    db = record.db
                    write_commands(out, [(b"SELECT", db)])
                _write_key(out, record, reader, replaces, target)
                keys += 1
            elif isinstance(record, Function) and not selection.narrows:
                write_commands(out, [(b"FUNCTION", b"LOAD", b"REPLACE", record.source)])
    return keys


def refusal_of(form: str, losses: list[Loss]) -> WouldLose:
    refusal = WouldLose(form, losses)
    refusal.cause = refusal.cause.partition(", so nothing")[0]  # Some lines may have been written already.
    refusal.remedy = "dump_the_rest"
    return refusal


def _write_key(out: Sink, record: Record, reader: Reader, replaces: bool, target: Target) -> None:
    try:
        commands = key_commands(
            record, record._packed, reader.facts.version, replaces=replaces, target=target
        )
        write_commands(out, commands)
    except Error as error:
        error.path, error.key, error.offset = reader.source.name, record.key, None
        raise


class WholeLines:
    """Passes on only whole lines, so that a line about a failure can always follow.

    After half a line, jq would stop with an error of its own and pass on a clean, shorter dataset.
    """

    def __init__(self, write: Callable[[bytes | memoryview], object]) -> None:
        self._write, self._unfinished = write, Spool()

    def write(self, data: memoryview) -> None:
        text = b"" if bytes(data[-1:]) == b"\n" else bytes(data)
        if end := text.rfind(b"\n") + 1 if text else len(data):
            for chunk in chunks_of(self._unfinished.finish()):
                self._write(chunk)
            self._write(data[:end])
        self._unfinished.write(text[end:])


def failure_lines(message: str, databases: Iterable[int], *, as_csv: bool) -> bytes:
    """Returns the last lines of a failed dump.

    Each database gets one, so that one passes a filter on `db`.
    """
    if not as_csv:
        return b"".join(failure_line(db, message) for db in sorted({0, *databases}))
    csv.writer(row := io.StringIO(), lineterminator="\n").writerow([f"error: {message}"])
    return row.getvalue().encode()
