"""Converts a key to the commands that recreate it."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from operator import attrgetter, itemgetter
from typing import TypeAlias

from rdbkit.errors import Damaged
from rdbkit.kernels._buffer import Spilled
from rdbkit.rdb.dialects import REDIS
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.payload import restore_payload
from rdbkit.rdb.read._packed import Packed, module_fields
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.targets import UNIVERSAL, Target
from rdbkit.rdb.write.encode import member_deadlines
from rdbkit.values import (
    Array,
    Extra,
    Group,
    Hash,
    Idempotency,
    ModuleAux,
    PathHash,
    Pending,
    SortedSet,
    Stream,
    StreamId,
    Value,
)

Argument: TypeAlias = bytes | int | StreamId | Spilled
Command: TypeAlias = tuple[Argument, ...]

_ARGUMENTS_A_COMMAND = 1000  # This is even, so that pairs stay together.
_pending_id = attrgetter("id")


def key_commands(
    record: Record,
    packed: Packed,
    rdb_version: int,
    *,
    replaces: bool = True,
    target: Target = UNIVERSAL,
) -> Iterator[Command]:
    """`replaces` deletes any key of that name first. `rdb_version` is for values that need RESTORE.

    `count_uncommanded` lists what this leaves out for `target`. The caller must skip foreign values.
    """
    key = record.key
    kind = packed.encoding.type
    if kind in ("module", "bitmap") or record.metadata:
        if kind != "module":  # The file's own version may be that of a temporary RDB.
            rdb_version = max(rdb_version, REDIS.encodings.get(packed.encoding, 0))
        yield b"RESTORE", key, 0, restore_payload(packed, record.metadata, rdb_version), b"REPLACE"
    elif kind == "string":
        for number, piece in enumerate(packed.parts()):
            assert isinstance(piece, bytes)
            yield b"APPEND" if number else b"SET", key, piece
    elif kind == "stream":
        if replaces:
            yield b"DEL", key
        yield from _stream_commands(key, packed, target)
    else:
        if replaces:
            yield b"DEL", key
        for part in packed.parts():
            yield from _collection_commands(key, part)
            if isinstance(part, set) and target.has_member_ttls:
                for deadline, expiring in groupby(member_deadlines(part).items(), itemgetter(1)):
                    members = [member for member, _ in expiring]
                    yield b"SPEXPIREAT", key, deadline, b"MEMBERS", len(members), *members
    if record.expires_at_ms is not None:
        yield b"PEXPIREAT", key, record.expires_at_ms
    if target.has_no_evict:
        yield from marking_commands(record)


def count_uncommanded(record: Record, target: Target, ledger: Ledger) -> None:
    """Dragonfly and KeyDB have their own commands for these, which no other server knows."""
    if record.type == "foreign":
        ledger.lose("foreign_keys", record.key)
        return
    if record.no_evict and not target.has_no_evict:
        ledger.lose("no_evict", record.key)
    if record._packed.traits & Trait.MEMBER_TTL and not target.has_member_ttls:
        ledger.lose("member_ttls", record.key)


def marking_commands(record: Record) -> Iterator[Command]:
    if record.no_evict:
        yield b"BLESS", b"SET", record.key, b"NO-EVICT"


def without_module_aux(batch: list[Record | Extra], ledger: Ledger) -> list[Record | Extra]:
    """Drops modules' auxiliary data, which no command can carry. Search's all-zero records are no loss."""
    for each in batch:
        if isinstance(each, ModuleAux) and any(field != (2, 0) for field in module_fields(each.data)):
            ledger.lose("module_aux", None, each.module)
    return [each for each in batch if not isinstance(each, ModuleAux)]


def _in_batches(name: bytes, key: bytes, arguments: Iterable[Argument]) -> Iterator[Command]:
    remaining = iter(arguments)
    while batch := tuple(islice(remaining, _ARGUMENTS_A_COMMAND)):
        yield name, key, *batch


def _collection_commands(key: bytes, part: Value) -> Iterator[Command]:
    match part:
        case list():
            yield from _in_batches(b"RPUSH", key, part)
        case set():
            yield from _in_batches(b"SADD", key, sorted(part))
        case PathHash():
            for path, pairs in part.paths.items():
                for _, _, *words in _in_batches(b"PHSET", key, chain.from_iterable(pairs.items())):
                    yield b"PHSET", key, path, b"FIELDS", len(words) // 2, *words
        case SortedSet():
            scored = ((repr(score).encode(), member) for member, score in part.scores.items())
            yield from _in_batches(b"ZADD", key, chain.from_iterable(scored))
        case Hash():
            yield from _in_batches(b"HSET", key, chain.from_iterable(part.fields.items()))
            for deadline, expiring in groupby(part.expires_at_ms.items(), itemgetter(1)):
                fields = [name for name, _ in expiring]
                yield b"HPEXPIREAT", key, deadline, b"FIELDS", len(fields), *fields
        case Array():
            yield from _in_batches(b"ARMSET", key, chain.from_iterable(part.items.items()))
            if part.next_index:
                yield b"ARSEEK", key, part.next_index


def _stream_commands(key: bytes, packed: Packed, target: Target) -> Iterator[Command]:
    stream = packed.stream_outline()
    if not stream.groups:
        # This is the only way to create an empty stream without adding an entry.
        yield b"XGROUP", b"CREATE", key, b"", 0, b"MKSTREAM"
        yield b"XGROUP", b"DESTROY", key, b""
    for group in stream.groups:
        yield b"XGROUP", b"CREATE", key, group.name, group.last_id, b"MKSTREAM"
        for consumer in group.consumers:
            if target.has_create_consumer:
                yield b"XGROUP", b"CREATECONSUMER", key, group.name, consumer.name
            else:  # Reading its own history, which is still empty, only creates the consumer.
                yield b"XREADGROUP", b"GROUP", group.name, consumer.name, b"STREAMS", key, 0
    yield from _reference_commands(key, stream)

    for part in packed.parts():
        assert isinstance(part, Stream)
        for entry in part.entries:
            yield b"XADD", key, entry.id, *chain.from_iterable(entry.fields)
    if stream.entries_added is None or stream.max_deleted_id is None:
        yield b"XSETID", key, stream.last_id
    else:
        counters = (b"ENTRIESADDED", stream.entries_added, b"MAXDELETEDID", stream.max_deleted_id)
        yield b"XSETID", key, stream.last_id, *counters
    for group in stream.groups:
        if group.entries_read is not None:  # This comes last, because servers cap it at the entries added.
            yield b"XGROUP", b"SETID", key, group.name, group.last_id, b"ENTRIESREAD", group.entries_read


def _reference_commands(key: bytes, stream: Stream) -> Iterator[Command]:
    """Pending IDs and idempotency records outlive their entries, but can be created only for live entries.

    So they are created first, on placeholder entries. XTRIM then removes those, since XDEL would leave a
    trace.
    """
    idempotency = stream.idempotency or Idempotency()
    pending_lists = [_sorted_pending(group.pending) for group in stream.groups]
    recorded = sorted(id for records in idempotency.producers.values() for _, id in records)
    has_stand_ins = False
    for id, _ in groupby(heapq.merge(recorded, *(map(_pending_id, rows) for rows in pending_lists))):
        has_stand_ins = True
        yield b"XADD", key, id, b"", b""
    for group, pending in zip(stream.groups, pending_lists, strict=True):
        yield from _group_commands(key, group, pending)
    if idempotency.in_use:
        limits = (b"IDMP-DURATION", idempotency.duration_seconds, b"IDMP-MAXSIZE", idempotency.max_size)
        yield b"XCFGSET", key, *limits
        for producer, records in idempotency.producers.items():
            for idempotent_id, id in records:
                yield b"XIDMPRECORD", key, producer, idempotent_id, id
    if has_stand_ins:
        yield b"XTRIM", key, b"MAXLEN", 0
        yield b"XSETID", key, StreamId(0, 0)


def _sorted_pending(pending: Sequence[Pending]) -> Sequence[Pending]:
    return pending if all(a < b for a, b in pairwise(pending)) else sorted(pending)


def _group_commands(key: bytes, group: Group, pending: Sequence[Pending]) -> Iterator[Command]:
    for consumer in group.consumers:
        for id, delivered_at_ms, count in _rows_of(consumer.pending, pending):
            delivery = (b"TIME", delivered_at_ms, b"RETRYCOUNT", count)
            yield b"XCLAIM", key, group.name, consumer.name, 0, id, *delivery, b"JUSTID", b"FORCE"
    for id, _, count in _rows_of(group.nacked, pending):
        yield b"XNACK", key, group.name, b"FAIL", b"IDS", 1, id, b"RETRYCOUNT", count, b"FORCE"


def _rows_of(ids: Iterable[StreamId], pending: Sequence[Pending]) -> Iterator[Pending]:
    position = -1
    for id in ids:
        position += 1  # A consumer's IDs mostly come in runs.
        if position >= len(pending) or pending[position].id != id:
            position = bisect_left(pending, id, key=_pending_id)
        if position >= len(pending) or (row := pending[position]).id != id:
            raise Damaged(f"a consumer holds the id {id}, which is not pending in its group")
        yield row
