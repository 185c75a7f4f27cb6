"""Finds one key in a source."""

from collections.abc import Collection, Iterable, Sequence
from typing import cast

from rdbkit.errors import BadArgument
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.modules.registry import kind_of, read_parts
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader
from rdbtool.explore.coverage import warn_of_missing_data


def selection_for(key: bytes, dbs: Collection[int] = ()) -> KeyFilter:
    return KeyFilter(dbs=dbs, keys=[key])


def get(reader: Reader, key: bytes, dbs: Collection[int] = ()) -> list[Record]:
    """Returns the key from each database that has it. The source is read to its end, for the checksum."""
    batches = reader.batches(selection_for(key, dbs), checked=True)
    found = [each for batch in batches for each in batch if isinstance(each, Record)]
    warn_of_missing_data(reader.facts)
    return found


def only_one(records: Sequence[Record]) -> Record:
    if len(records) > 1:
        cause = f"the key is in databases {', '.join(str(each.db) for each in records)}"
        raise BadArgument(cause, key=records[0].key, remedy=f"choose_database {records[0].db}")
    return records[0]


def document_text(record: Record) -> bytes | None:
    """Returns the text of a JSON document, or None for any other key."""
    if record.type != "module" or kind_of(record._packed.module_id()[0]) != "json":
        return None
    parts = read_parts(record._packed.module_reader())
    return None if parts is None else next(parts).json_text()


def raw_pieces(record: Record) -> Iterable[bytes]:
    if record.type == "string":
        return cast(Iterable[bytes], record.parts())
    if (text := document_text(record)) is None:
        cause = f"only a string or a JSON document has bytes of its own, and this is of type {record.type}"
        raise BadArgument(cause, key=record.key, remedy="not_raw")
    return [text]
