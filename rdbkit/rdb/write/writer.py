"""Writes one RDB, from its header to its checksum. Every RDB that rdbkit makes goes through here."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping

from rdbkit.kernels._buffer import Sink
from rdbkit.kernels.crc64 import crc64
from rdbkit.rdb import dialects
from rdbkit.rdb.grammar._pack import pack_length, pack_strings
from rdbkit.rdb.grammar._visitor import Encoding, Trait
from rdbkit.rdb.grammar.module_ids import module_id
from rdbkit.rdb.payload import function_record
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write._writer import KeyWriter
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.encode import COMPACT_FIELDS, COMPACT_MEMBERS
from rdbkit.values import Extra, Function, ModuleAux
from rdbkit.version import VERSION

_BUFFER_BYTES = 128 << 10


class Writer:
    """The caller must not add a key twice. The output is not a valid file until `finish`."""

    def __init__(
        self,
        write: Callable[[memoryview], object],
        adapter: Adapter,
        *,
        created_at_ms: int | None,
        size_hints: MutableMapping[int, tuple[int, int]] | None = None,
        more_aux: Mapping[str, str] = {},
    ) -> None:
        self._write, self._adapter = write, adapter
        self._crc = 0
        self._out = Sink(self._write_counted, _BUFFER_BYTES)
        self._after_keys: list[bytes] = []
        target = adapter.target
        self._keys = key_writer(self._out, adapter, {} if size_hints is None else size_hints)
        self._out.write(target.dialect.header(target.version))
        aux = {f"{target.family}-ver": target.server_version, "redis-bits": "64", "rdbkit-ver": VERSION}
        if created_at_ms is not None:
            aux["ctime"] = str(created_at_ms // 1000)
            # Seals have milliseconds, and a recovery must not go to a time before the base.
            if created_at_ms % 1000:
                aux["rdbkit-ctime-ms"] = str(created_at_ms % 1000)
        self._created_at_ms = created_at_ms
        for name, value in {**aux, **more_aux}.items():
            self._out.write(aux_record(name, value))

    @property
    def keys(self) -> int:
        return self._keys.keys

    @property
    def highest_db(self) -> int:
        return self._keys.highest_db

    @property
    def size(self) -> int:
        """This is valid only after `finish`."""
        return self._out.drained

    def add_all(self, records: Iterable[Record | Extra]) -> None:
        self._keys.write_all(records, self._add_extra)

    def sink_for(self, db: int) -> Sink:
        """Selects a database for records that are already right for the target. Count them with `count`."""
        self._keys.select(db)
        return self._out

    def count(self, keys: int) -> None:
        self._keys.keys += keys

    def add_kept_extra(self, record: Extra) -> None:
        """Adds a record that the adapter has already accepted, as when several files share the record."""
        is_last = isinstance(record, ModuleAux) and record.after_keys
        (self._after_keys.append if is_last else self._out.write)(extra_record(record))

    def date_back(self, created_at_ms: int | None) -> None:
        """Makes the file's time earlier than its header says. The last `ctime` in a file counts."""
        if (
            created_at_ms is not None
            and self._created_at_ms is not None
            and created_at_ms < self._created_at_ms
        ):
            self._created_at_ms = created_at_ms
            self._out.write(aux_record("ctime", str(created_at_ms // 1000)))
            self._out.write(aux_record("rdbkit-ctime-ms", str(created_at_ms % 1000)))

    def finish(self) -> None:
        self._out.write(b"".join(self._after_keys) + b"\xff")
        self._out.drain()
        self._out.write(self._crc.to_bytes(8, "little"))
        self._out.drain()

    def _add_extra(self, record: Extra) -> None:
        if not isinstance(record, Function | ModuleAux):
            raise TypeError(f"a {type(record).__name__} is not a Record, a Function or a ModuleAux")
        if self._adapter.keeps_extra(record):
            self.add_kept_extra(record)

    def _write_counted(self, data: memoryview) -> None:
        self._crc = crc64(data, self._crc)
        self._write(data)


def key_writer(out: Sink, adapter: Adapter, size_hints: MutableMapping[int, tuple[int, int]]) -> KeyWriter:
    target = adapter.target
    return KeyWriter(out, adapter, _copied_encodings(target), unfit_traits(target), size_hints)


def aux_record(name: str, value: str | bytes) -> bytes:
    return b"\xfa" + pack_strings([name.encode(), value.encode() if isinstance(value, str) else value])


def extra_record(record: Extra) -> bytes:
    if isinstance(record, Function):
        return function_record(record.source)
    return (
        b"\xf7"
        + pack_length(module_id(record.module, record.version), 2, 1 + record.after_keys)
        + record.data
    )


def _copied_encodings(target: Target) -> dict[Encoding, int]:
    """Returns the encodings that the target writes itself. The adapter decides on streams and modules."""
    compact = [dialects.LIST_OF_LISTPACKS, dialects.HASH_LISTPACK, dialects.ZSET_LISTPACK]
    if not target.knows(dialects.HASH_LISTPACK):
        compact = [dialects.LIST_OF_ZIPLISTS, dialects.HASH_ZIPLIST, dialects.ZSET_ZIPLIST]
    newer = (dialects.SET_LISTPACK, dialects.HASH_TTL_LISTPACK, dialects.HASH_TTL_VALKEY, dialects.ARRAY)
    limits = {
        **dict.fromkeys((dialects.STRING, dialects.SET_INTSET, *compact, *newer), 0),
        dialects.SET_TABLE: COMPACT_MEMBERS if target.knows(dialects.SET_LISTPACK) else 0,
        dialects.ZSET_SKIPLIST: COMPACT_MEMBERS,
        dialects.HASH_TABLE: COMPACT_FIELDS,
        dialects.HASH_TTL_TABLE: COMPACT_FIELDS,
    }
    return {encoding: limit for encoding, limit in limits.items() if target.knows(encoding)}


def unfit_traits(target: Target) -> int:
    """Even the target's own back-length form is encoded away, so that the file survives an upgrade."""
    far = 0 if target.has_far_field_ttls else Trait.FAR_FIELD_TTL
    return Trait.PADDED_BACKLEN | Trait.TIGHT_BACKLEN | far
