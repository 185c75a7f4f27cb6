"""The public functions."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from rdbkit.inputs import PathOrFile, open_input
from rdbkit.rdb._records import Record
from rdbkit.rdb.reader import Reader
from rdbkit.values import Extra


class RdbFile:
    """An iterator over an RDB's records. Only reaching its end shows that the checksum is right."""

    def __init__(self, reader: Reader) -> None:
        self._facts = reader.opening_facts()
        self._records = chain.from_iterable(reader.batches())

    def __iter__(self) -> Iterator[Record | Extra]:
        return self._records

    def keys(self) -> Iterator[Record]:
        """The records that are keys, without function libraries and modules' own data."""
        return (record for record in self._records if isinstance(record, Record))

    @property
    def version(self) -> int:
        return self._facts.version

    @property
    def producer(self) -> str | None:
        return self._facts.producer

    @property
    def created_at_ms(self) -> int | None:
        return self._facts.created_at_ms


@contextmanager
def open_rdb(source: PathOrFile) -> Iterator[RdbFile]:
    """Open a path or a binary file, plain or compressed, for one pass."""
    with open_input(source) as opened:
        yield RdbFile(Reader(opened))
