"""Defines the library's public functions."""

import os
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rdbkit.errors import Refused
from rdbkit.io.buffering import buffered
from rdbkit.io.inputs import PathOrFile, open_input
from rdbkit.kernels._filter import KeyFilter
from rdbkit.kernels._fingerprints import FingerprintSet
from rdbkit.rdb.dragonfly.names import summary_for
from rdbkit.rdb.losses import Ledger, Loss, WouldLose
from rdbkit.rdb.memory._scale import Scale
from rdbkit.rdb.memory._weigher import Design
from rdbkit.rdb.memory.holders import holder_of
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Batch, Reader
from rdbkit.rdb.targets import find_target
from rdbkit.values import Extra, as_value


@dataclass(frozen=True, eq=False)
class Origin:
    """Describes the file that a record was read from."""

    created_at_ms: int | None
    uncarried: Ledger
    design: Design
    is_loaded: bool

    @classmethod
    def of(cls, reader: Reader) -> "Origin":
        holder = holder_of(reader, None)
        return cls(
            reader.opening_facts().created_at_ms, reader.facts.uncarried, holder.design, holder.is_loaded
        )

    def memory_of(self, key: bytes, packed: Packed, expires: bool) -> int:
        (scale := Scale(self.design, self.is_loaded)).weigh_packed(key, packed, expires)
        return scale.reported


class RdbFile:
    """Iterates over an RDB's records. The checksum is verified only when the iteration reaches the end."""

    def __init__(self, reader: Reader, selection: KeyFilter | None = None) -> None:
        self._facts = reader.opening_facts()
        self._failures: list[Exception] = []
        self._records = _with_origin(reader.batches(selection), Origin.of(reader), self._failures)

    def __iter__(self) -> Iterator[Record | Extra]:
        if self._failures:  # An iteration that finished now would seem to prove the file whole.
            raise self._failures[0]
        return self._records

    def keys(self) -> Iterator[Record]:
        """Yields only the keys, and skips function libraries and modules' auxiliary data."""
        return (record for record in self if isinstance(record, Record))

    @property
    def version(self) -> int:
        return self._facts.version

    @property
    def producer(self) -> str | None:
        return self._facts.producer

    @property
    def created_at_ms(self) -> int | None:
        return self._facts.created_at_ms


def _with_origin(
    batches: Iterable[Batch], origin: Origin, failures: list[Exception]
) -> Iterator[Record | Extra]:
    try:
        for record in chain.from_iterable(batches):
            if isinstance(record, Record):
                record._origin = origin
            yield record
    except Exception as error:
        failures.append(error)
        raise


@contextmanager
def open_rdb(source: PathOrFile) -> Iterator[RdbFile]:
    """Opens a path or a binary file, plain or compressed, for one pass.

    The path of any of Dragonfly's `.dfs` files opens its whole set.
    """
    if (
        isinstance(source, str | os.PathLike)
        and (summary := summary_for(Path(source)))
        and os.path.isfile(source)
    ):
        from rdbkit.rdb.dragonfly.sets import open_set

        with open_set(summary, os.fspath(source)) as reader:
            yield RdbFile(reader)
        return
    with open_input(source) as opened:
        yield RdbFile(Reader(opened))


def write_rdb(
    output: PathOrFile,
    records: Iterable[Record | Extra],
    *,
    target: str,
    modules: Collection[str] = (),
    allow_loss: bool = False,
    overwrite: bool = False,
    created_at_ms: int | None = None,
) -> list[Loss]:
    """Writes the records as an RDB for a server such as `valkey-9.1`. A path gets a whole file or none.

    Data that the target cannot hold raises Unsupported. With `allow_loss`, the losses are returned instead.
    Unless `created_at_ms` is given, the file is as old as the oldest file that its keys were read from.
    """
    from rdbkit.io.durable import durable_files
    from rdbkit.rdb.write.adapt import Adapter
    from rdbkit.rdb.write.writer import Writer

    adapter = Adapter(find_target(target), Ledger(), modules)
    with ExitStack() as stack:
        if isinstance(output, str | os.PathLike):
            write = stack.enter_context(durable_files([Path(output)], replace=overwrite))[0].write
        else:
            write = stack.enter_context(buffered(output)).write
        first, records = _first_key(records)
        origins: dict[Origin, None] = {}
        opening_ms = created_at_ms
        if opening_ms is None:
            opening_ms = (
                first._origin.created_at_ms if first and first._origin else time.time_ns() // 1_000_000
            )
        writer = Writer(write, adapter, created_at_ms=opening_ms)
        writer.add_all(_without_repeats(records, origins))
        for origin in origins:
            adapter.ledger.add(origin.uncarried.losses)
            if created_at_ms is None:
                writer.date_back(origin.created_at_ms)
        adapter.links.settle(adapter.ledger, lambda key: 0)
        if (losses := adapter.ledger.losses) and not allow_loss:
            raise WouldLose(adapter.target.name, losses)
        writer.finish()
    return losses


def _first_key(records: Iterable[Record | Extra]) -> tuple[Record | None, Iterator[Record | Extra]]:
    """Returns the first key, and an iterator over all of the records."""
    remaining, taken = iter(records), list[Record | Extra]()
    for record in remaining:
        taken.append(record)
        if isinstance(record, Record):
            return record, chain(taken, remaining)
    return None, iter(taken)


def _without_repeats(
    records: Iterable[Record | Extra], origins: dict[Origin, None]
) -> Iterator[Record | Extra]:
    """Refuses a repeated key, and adds each key's source file to `origins`."""
    seen = FingerprintSet()
    for record in records:
        if isinstance(record, Record):
            if not seen.add(record.db, record.key):
                raise Refused(f"the key comes twice in database {record.db}", key=record.key)
            if not isinstance(record._content, Packed):  # Text may have been put into it since it was made.
                record._content = as_value(record._content)
            if record._origin is not None:
                origins[record._origin] = None
        yield record
