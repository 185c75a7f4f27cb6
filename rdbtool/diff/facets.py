"""Splits a value into named facts (facets), so that one comparison serves every type.

_digest.pyx must cover the same facts.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rdbkit.rdb.grammar.roaring import blocks_of
from rdbkit.rdb.read._packed import module_fields
from rdbkit.rdb.read._records import Record
from rdbkit.values import (
    Array,
    Bitmap,
    ExpiringSet,
    Facet,
    ForeignValue,
    Group,
    Hash,
    Idempotency,
    ModuleValue,
    Opaque,
    PathHash,
    SortedSet,
    Stream,
    StreamId,
    Value,
)

DEADLINES = ("ttl", "field_ttl", "member_ttl")


class Rules(NamedTuple):
    tolerance_ms: int | None = 0  # None ignores TTLs.
    bookkeeping: bool = False
    max_changes: int = 10
    expired_by_ms: int | None = None  # Data that expires by this time may be missing on either side.


def key_facets(record: Record, rules: Rules) -> Iterator[Facet]:
    if record.expires_at_ms is not None and rules.tolerance_ms is not None:
        yield ("ttl",), record.expires_at_ms
    if record.no_evict:
        yield ("no_evict",), True
    for each in record.metadata:
        yield ("metadata", each.module.encode()), opaque(each.data, each.version, each.flags)
    if rules.bookkeeping:
        yield from _known(idle_seconds=record.idle_seconds, frequency=record.frequency)


def value_facets(part: Value, rules: Rules) -> Iterator[Facet]:
    """Handles every type except strings and lists, whose parts have no names."""
    match part:
        case ExpiringSet():
            lapsed = lapsed_fields(part, rules)
            yield from ((("member", member), True) for member in part - lapsed)
            if rules.tolerance_ms is not None:
                yield from (
                    (("member_ttl", name), at)
                    for name, at in part.expires_at_ms.items()
                    if name not in lapsed
                )
        case set():
            yield from ((("member", member), True) for member in part)
        case SortedSet():
            yield from ((("member", member), score) for member, score in part.scores.items())
        case Hash():
            lapsed = lapsed_fields(part, rules)
            yield from ((("field", name), value) for name, value in part.fields.items() if name not in lapsed)
            if rules.tolerance_ms is not None:
                yield from (
                    (("field_ttl", name), at) for name, at in part.expires_at_ms.items() if name not in lapsed
                )
        case Array():
            yield from ((("index", index), item) for index, item in part.items.items())
            yield ("next_index",), part.next_index
        case PathHash():
            for path, fields in part.paths.items():
                yield from ((("path_field", path, name), value) for name, value in fields.items())
        case Bitmap():
            yield ("size",), part.size
            yield from ((("bits", 8 * at), Opaque((hash(block),))) for at, block in blocks_of(part.roaring))
        case ForeignValue():
            yield ("foreign_data",), Opaque((part.format, part.data))
        case Stream():
            yield from _stream_facets(part, rules)
        case ModuleValue():
            yield ("module",), part.module.encode()
            yield ("module_data",), opaque(part.data, part.version)


def lapsed_fields(part: Hash | ExpiringSet, rules: Rules) -> set[bytes]:
    limit_ms = rules.expired_by_ms
    return set() if limit_ms is None else {name for name, at in part.expires_at_ms.items() if at <= limit_ms}


def has_lapsed(record: Record, rules: Rules) -> bool:
    if rules.expired_by_ms is None:
        return False
    if record.expires_at_ms is not None and record.expires_at_ms <= rules.expired_by_ms:
        return True
    return record.type in ("hash", "set") and all(
        isinstance(part, Hash | ExpiringSet)
        and len(lapsed_fields(part, rules)) == len(part.fields if isinstance(part, Hash) else part)
        for part in record.parts()
    )


def opaque(module_data: bytes, *numbers: int) -> Opaque:
    return Opaque((*numbers, *module_fields(module_data)))


def _known(*place: bytes, **facts: object) -> Iterator[Facet]:
    return (((kind, *place), value) for kind, value in facts.items() if value is not None)


def _stream_facets(stream: Stream, rules: Rules) -> Iterator[Facet]:
    yield from ((("entry", entry.id), entry.fields) for entry in stream.entries)
    yield ("last_id",), stream.last_id  # Each part has a last ID, and the last part's ID wins.
    for group in stream.groups:
        yield from _group_facets(group, rules)
    state = stream.idempotency or Idempotency()
    yield ("idempotency",), {"duration_seconds": state.duration_seconds, "max_size": state.max_size}
    oldest_ms = -1 if rules.expired_by_ms is None else rules.expired_by_ms - 1000 * state.duration_seconds
    for producer, records in state.producers.items():
        yield from ((("idempotent_id", producer, name), id) for name, id in records if id.ms > oldest_ms)
    if rules.bookkeeping:
        yield ("max_deleted_id",), stream.max_deleted_id or StreamId(0, 0)
        yield ("entries_added",), stream.entries_added or 0
        yield ("idempotency_counters",), {"added": state.added, "duplicates": state.duplicates}


def _group_facets(group: Group, rules: Rules) -> Iterator[Facet]:
    yield ("group", group.name), {"last_id": group.last_id}
    holders: dict[StreamId, dict[str, object]] = {
        id: {"nacked": rank} for rank, id in enumerate(group.nacked, 1)
    }
    for consumer in group.consumers:
        yield ("consumer", group.name, consumer.name), True
        holders |= {id: {"consumer": consumer.name} for id in consumer.pending}
        if rules.bookkeeping:
            times = {"seen_at_ms": consumer.seen_at_ms, "active_at_ms": consumer.active_at_ms}
            yield from _known(group.name, consumer.name, **times)
    for id, delivered_at_ms, count in group.pending:
        delivery = {"delivered_at_ms": delivered_at_ms, "delivery_count": count}
        yield ("pending", group.name, id), holders.get(id, {}) | delivery
    if rules.bookkeeping:
        yield from _known(group.name, entries_read=group.entries_read)
