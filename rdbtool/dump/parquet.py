"""Writes a dataset as Parquet, with a row for each key or for each element."""

import io
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any, TypeAlias

from rdbkit.errors import Unsupported
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.memory.holders import holder_of
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbtool.dump._columns import Chunk
from rdbtool.dump._tables import ElementTable, KeyTable
from rdbtool.dump.formats import Dumped, refusal_of
from rdbtool.report._patterns import PrefixRules

Write: TypeAlias = Callable[[bytes], object]
Batch: TypeAlias = dict[str, Chunk]

FORMAT_VERSION = 1
# A label is a string that the file stores once for many rows.
KEY_COLUMNS = {
    "db": "int32",
    "key": "string",
    "type": "label",
    "encoding": "label",
    "bytes": "int64",
    "elements": "int64",
    "expiry": "time",
    "memory_bytes": "int64",
    "prefix": "label",
    "slot": "int32",
    "idle_seconds": "int64",
    "frequency": "int32",
}
ELEMENT_COLUMNS = {
    "db": "int32",
    "key": "label",
    "type": "label",
    "expiry": "time",
    "prefix": "label",
    "slot": "int32",
    "index": "uint64",
    "entry": "string",
    "field": "string",
    "value": "string",
    "score": "float64",
    "element_expiry": "time",
}


def require_pyarrow() -> None:
    if find_spec("pyarrow") is None:
        hint = "Install it with: pip install 'rdbkit[parquet]'"
        raise Unsupported("writing Parquet needs pyarrow, which is not installed", hint=hint)


def dump_parquet(
    reader: Reader,
    selection: KeyFilter,
    write: Write,
    target: Target | None = None,
    rules: PrefixRules | None = None,
) -> Dumped:
    """Writes a row for each key. The bytes come in order, and in the caller's thread."""
    with _parquet_file(write, KEY_COLUMNS) as emit:
        table = KeyTable(emit, rules or PrefixRules(), holder_of(reader, target))
        reader.visit(table, selection)
    return Dumped(table.keys, [])


def dump_parquet_elements(
    reader: Reader,
    selection: KeyFilter,
    write: Write,
    rules: PrefixRules | None = None,
    *,
    allow_loss: bool = False,
) -> Dumped:
    with _parquet_file(write, ELEMENT_COLUMNS) as emit:
        table = ElementTable(emit, rules or PrefixRules(), reader.facts.uncarried)
        losses = reader.visit(table, selection).uncarried.losses
        if losses and not allow_loss:
            raise refusal_of("Parquet", losses)
    return Dumped(table.keys, losses)


class _Pieces(io.RawIOBase):
    """Keeps what pyarrow has encoded, until the caller's thread writes it."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.pieces.append(bytes(data))
        return len(data)


@contextmanager
def _parquet_file(write: Write, columns: Mapping[str, str]) -> Iterator[Callable[[Batch], None]]:
    """A thread encodes each batch while the next is read.

    After a failure the footer is left out, so that no reader takes a part for the whole.
    """
    require_pyarrow()
    encoded = _Pieces()
    encoder = _Encoder(encoded, columns)
    running: Future[None] | None = None

    def catch_up() -> None:
        if running is not None:
            running.result()
        while encoded.pieces:
            write(encoded.pieces.pop(0))

    def emit(batch: Batch) -> None:
        nonlocal running
        catch_up()
        running = thread.submit(encoder.add, batch)

    try:
        with ThreadPoolExecutor(1) as thread:
            yield emit
        catch_up()
    except BaseException:
        with suppress(Exception):
            encoder.close()
        raise
    encoder.close()
    catch_up()


class _Encoder:
    """This is the only user of pyarrow."""

    _BUFFER_BYTES = 4 << 20  # Each write to a Python object waits for the interpreter's lock.

    def __init__(self, out: io.RawIOBase, columns: Mapping[str, str]) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        special = {"label": pa.dictionary(pa.int32(), pa.string()), "time": pa.timestamp("ms", "UTC")}
        self._schema = pa.schema(
            [(name, special.get(kind) or getattr(pa, kind)()) for name, kind in columns.items()]
        )
        self._stream = pa.BufferedOutputStream(pa.PythonFile(out, "w"), self._BUFFER_BYTES)
        self._writer = ParquetWriter(
            self._stream,
            self._schema,
            compression="snappy",
            write_statistics=[name for name in columns if name != "value"],
            use_dictionary=[name for name, kind in columns.items() if kind == "label"],
            store_schema=False,  # Without Arrow's own schema, every reader sees a label as a plain string.
        )
        self._writer.add_key_value_metadata({"rdbkit-format": str(FORMAT_VERSION)})

    def add(self, batch: Batch) -> None:
        import pyarrow as pa

        def array(kind: Any, chunk: Chunk) -> Any:
            buffers = [None if each is None else pa.py_buffer(each) for each in chunk.buffers]
            if chunk.labels is None:
                return pa.Array.from_buffers(kind, chunk.rows, buffers)
            return pa.DictionaryArray.from_buffers(
                kind, chunk.rows, buffers, array(pa.string(), chunk.labels)
            )

        arrays = [array(field.type, batch[field.name]) for field in self._schema]
        self._writer.write_table(pa.Table.from_arrays(arrays, schema=self._schema))
        self._stream.flush()

    def close(self) -> None:
        self._writer.close()
        self._stream.close()
