"""Writes the whole dataset as an RDB, or as the commands that recreate it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

from rdbkit.aof.seals import seal
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels.crc64 import crc64
from rdbkit.protocol._resp import write_commands
from rdbkit.rdb.losses import Ledger, WouldLose
from rdbkit.rdb.module_builds import EVERY_MODULE
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.targets import TARGETS, Target
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.rebuild_commands import key_commands
from rdbkit.rdb.write.writer import Writer, key_writer
from rdbkit.values import Function
from server.core.engine import Engine
from server.core.keyspace.database import Database
from server.dataset._packer import record_batches

# Version 11 is the newest that both Redis and Valkey load. Each other target holds something that it cannot.
_AUTOMATIC = ("redis-7.2", "redis-7.4", "redis-8.6", "redis-8.8", "valkey-8", "valkey-9.0", "valkey-9.2")


class Run(NamedTuple):
    """Describes the records of one database. They start where the run before them ends."""

    db: int
    keys: int
    expiring_keys: int
    end: int


def write_rdb(
    engine: Engine,
    file: BinaryIO,
    target: Target | None,
    aux: Mapping[str, str] = {},
    modules: Collection[str] = (EVERY_MODULE,),
) -> None:
    """Writes a snapshot of the running server. Without a target, it uses the most portable version."""
    targets = [target] if target else [TARGETS[name] for name in _AUTOMATIC]
    created_at_ms, is_lru = engine.shared.now_ms, engine.evictor.policy.endswith("lru")
    if any(len(db.expiring_hashes) for db in engine.databases):
        targets = [each for each in targets if each.has_field_ttls] or targets
    for target in targets:
        adapter = Adapter(target, Ledger(), modules)
        hints = {db.number: (len(db.keys), db.keys.timed) for db in engine.databases}
        writer = Writer(file.write, adapter, created_at_ms=created_at_ms, size_hints=hints, more_aux=aux)
        writer.add_all([*engine.module_data, *(Function(each.source) for each in engine.libraries.values())])
        try:
            for batch in _batches(engine.databases, adapter, is_lru):
                writer.add_all(batch)
        except WouldLose:
            if target is targets[-1]:
                raise
            _rewind(file)
        else:
            writer.finish()
            break


def write_keys(
    engine: Engine, write: Callable[[memoryview], object], adapter: Adapter, has_idle_times: bool
) -> Iterator[Run]:
    out = Sink(write)
    writer = key_writer(out, adapter, {})
    for db in engine.databases:
        before = writer.keys
        for batch in _batches([db], adapter, has_idle_times) if len(db.keys) else ():
            writer.write_all(batch, lambda _: None)
        if writer.keys > before:
            out.drain()
            yield Run(db.number, writer.keys - before, db.keys.timed, out.drained)


def write_text(
    engine: Engine, file: BinaryIO, target: Target | None, *, seals: bool, timestamp: bool
) -> None:
    """Writes commands, but falls back to an RDB if no command of rdbserver can carry some of the data."""
    try:
        if not engine.module_data:
            return _write_commands(engine, file, seals=seals, timestamp=timestamp)
    except WouldLose:
        _rewind(file)
    return write_rdb(engine, file, target)


def _rewind(file: BinaryIO) -> None:
    file.seek(0)
    file.truncate()


def _batches(
    databases: Sequence[Database], adapter: Adapter, has_idle_times: bool = False
) -> Iterator[list[Record]]:
    """Raises WouldLose after the first batch that loses anything."""
    for db in databases:
        for batch in record_batches(db, db.number, has_idle_times):
            yield batch
            if adapter.ledger.losses:
                raise WouldLose(adapter.target.name, adapter.ledger.losses)


def _write_commands(engine: Engine, file: BinaryIO, *, seals: bool, timestamp: bool) -> None:
    length = crc = 0

    def write(data: memoryview) -> None:
        nonlocal length, crc
        length, crc = length + file.write(data), crc64(data, crc)

    adapter, out, db = Adapter(TARGETS["redis-7.4"], Ledger()), Sink(write), None
    if timestamp:
        out.write(b"#TS:%d\r\n" % (engine.shared.now_ms // 1000))
    write_commands(out, [(b"FUNCTION", b"LOAD", each.source) for each in engine.libraries.values()])
    for batch in _batches(engine.databases, adapter):
        for record in batch:
            if record.db != db:
                write_commands(out, [(b"SELECT", db := record.db)])
            is_plain = isinstance(record._content, Packed) and record.type not in ("stream", "array")
            if packed := record._packed if is_plain else adapter.value(record):
                write_commands(out, key_commands(record, packed, adapter.target.version, replaces=False))
        out.drain()
        if seals and length:
            file.write(seal(engine.shared.now_ms, length, crc))
            length = crc = 0
