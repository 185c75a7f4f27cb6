"""Writes the keys of an RDB as records that need nothing else of that file."""

from collections.abc import Iterator

from rdbkit.kernels._buffer import Sink
from rdbkit.rdb.grammar._pack import pack_length, pack_strings
from rdbkit.rdb.losses import Ledger, WouldLose
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.writer import key_writer


def template_records(templates: dict[int, tuple[bytes, ...]]) -> bytes:
    return b"".join(
        b"\xf2" + pack_length(number, len(names)) + pack_strings(names) for number, names in templates.items()
    )


def expanded_keys(reader: Reader) -> Iterator[bytes]:
    """Yields the key records, in which each hash of a template has its own field names."""
    chunks: list[bytes] = []
    out, adapter = Sink(lambda data: chunks.append(bytes(data))), Adapter(reader.facts.own_target, Ledger())
    writer = key_writer(out, adapter, {})
    for batch in reader.batches(checked=True):
        writer.write_all(batch, lambda _: None)
        out.drain()
        yield from chunks
        chunks.clear()
    if adapter.ledger.losses:
        raise WouldLose(adapter.target.name, adapter.ledger.losses)
