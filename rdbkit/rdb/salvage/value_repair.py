"""Rebuilds a record whose value no server would load."""

from rdbkit.damage.ranges import Spliced
from rdbkit.errors import Error
from rdbkit.kernels._buffer import Sink
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.salvage.probe import Probe
from rdbkit.rdb.write._writer import KeyWriter
from rdbkit.rdb.write.adapt import Adapter


def mended(record: Record, db: int, probe: Probe) -> bytes:
    """Returns the re-encoded record, or no bytes if it is still invalid.

    Decoding drops repeated members, and encoding puts the members in order.
    """
    chunks: list[bytes] = []
    out = Sink(lambda data: chunks.append(bytes(data)))
    ledger = Ledger()
    try:
        record.db, record.value = db, record.value
        KeyWriter(out, Adapter(probe.target, ledger), {}, 0, {}).write_all([record], lambda _: None)
        out.drain()
    except (Error, ValueError):
        return b""
    if ledger.losses:
        return b""
    result = Spliced(probe.source, chunks)
    return b"".join(chunks) if probe.over(result).trial(0, result.size).keys == 1 else b""
