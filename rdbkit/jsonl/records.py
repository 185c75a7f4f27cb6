"""Turns a parsed line back into the record that _lines.pyx or shapes.py made it from."""

from collections.abc import Callable
from typing import Any

from rdbkit.jsonl.members import (
    Convert,
    Malformed,
    Members,
    Result,
    array_of,
    counter,
    data,
    moment,
    object_of,
    pair_of,
    score,
    stream_id,
    text,
    whole,
)
from rdbkit.rdb.read._records import Record
from rdbkit.values import (
    TYPE_NAMES,
    Array,
    Bitmap,
    Consumer,
    Entry,
    ExpiringSet,
    ForeignValue,
    Function,
    Group,
    Hash,
    Idempotency,
    KeyMetadata,
    ModuleAux,
    ModuleValue,
    PathHash,
    Pending,
    SortedSet,
    Stream,
    StreamId,
    Value,
)

_db = whole(0, (1 << 31) - 1)
_not_negative = whole(0, (1 << 63) - 1)
_frequency = whole(0, 255)
_module_version = whole(0, 1023)
_strings = array_of(data)
_ids = array_of(stream_id)
_fields = object_of(data, data)
_field_deadlines = object_of(data, lambda value: None if value is None else _not_negative(value))
_scores = object_of(data, score)
_slots = object_of(whole(0, (1 << 64) - 2), data)
_pairs = array_of(pair_of(data, data))


def key_record(line: Members, kind: str | None) -> Record:
    key = line.take("key", data)
    record = Record(
        key,
        _value(line, kind),
        db=line.take("db", _db, 0),
        expires_at_ms=line.take("expires_at_ms", _deadline, None),
        idle_seconds=line.take("idle_seconds", _not_negative, None),
        frequency=line.take("frequency", _frequency, None),
        no_evict=line.take("no_evict", _truth, False),
        metadata=line.take("metadata", array_of(_metadata), ()),
    )
    return line.done(record, "decoded")


def function_record(line: Members) -> Function:
    function = Function(line.take("source", data))
    if line.take("library", data, function.library) != function.library:
        raise Malformed('"library" is not the name in the first line of "source"')
    return line.done(function)


def module_aux_record(line: Members) -> ModuleAux:
    when = line.take("when", text, "before_keys")
    if when not in ("before_keys", "after_keys"):
        raise Malformed('"when" is neither "before_keys" nor "after_keys"')
    name, version = line.take("module", text), line.take("version", _module_version, 0)
    return line.done(ModuleAux(name, version, when == "after_keys", line.take("data", data)), "decoded")


def _deadline(value: Any) -> int:
    if (deadline := moment(value)) == -1:
        raise Malformed("-1 could mean long ago or never; write null for a key that does not expire")
    return deadline


def _truth(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Malformed("this is neither true nor false")
    return value


def _deadlines(line: Members, name: str) -> dict[bytes, int]:
    return {member: at for member, at in line.take(name, _field_deadlines, {}).items() if at is not None}


def _value(line: Members, kind: str | None) -> Value:
    match kind:
        case None:
            return line.take("value", _untyped)
        case "string":
            return line.take("value", data)
        case "list":
            return line.take("value", _strings)
        case "set":
            members, deadlines = line.take("value", _strings), _deadlines(line, "member_expires_at_ms")
            return ExpiringSet(members, deadlines) if deadlines else set(members)
        case "zset":
            return SortedSet(line.take("value", _scores))
        case "hash":
            return Hash(line.take("value", _fields), _deadlines(line, "field_expires_at_ms"))
        case "pathhash":
            return PathHash(line.take("value", object_of(data, _fields)))
        case "bitmap":
            return line.take("value", _bitmap)
        case "foreign":
            return line.take("value", _foreign_value)
        case "array":
            return Array(line.take("value", _slots), line.take("next_index", counter, 0))
        case "stream":
            return line.take("value", _stream)
        case "module":
            value = line.take("value", module_value)
            if not value.data and "decoded" not in line:
                raise Malformed('"value" has no "data"')
            return value
    raise Malformed(f'"type" is not one of {", ".join(TYPE_NAMES)}')


def _untyped(value: Any) -> bytes:
    if isinstance(value, list | dict):
        raise Malformed('"type" is missing, and only a string can do without it')
    return data(value)


def _object(build: Callable[[Members], Result]) -> Convert[Result]:
    def convert(value: Any) -> Result:
        members = Members(value)
        return members.done(build(members))

    return convert


@_object
def _metadata(members: Members) -> KeyMetadata:
    version, flags = members.take("version", whole(0, 31), 0), members.take("flags", whole(0, 7), 0)
    return KeyMetadata(members.take("module", text), version, flags, members.take("data", data))


@_object
def module_value(members: Members) -> ModuleValue:
    version = members.take("version", _module_version, 0)
    return ModuleValue(members.take("module", text), version, members.take("data", data, b""))


@_object
def _bitmap(members: Members) -> Bitmap:
    return Bitmap(members.take("size", counter), members.take("roaring", data))


@_object
def _foreign_value(members: Members) -> ForeignValue:
    return ForeignValue(members.take("format", text), members.take("data", data))


@_object
def _stream(members: Members) -> Stream:
    return Stream(
        entries=sorted(members.take("entries", array_of(_entry), []), key=lambda entry: entry.id),
        last_id=members.take("last_id", stream_id, StreamId(0, 0)),
        max_deleted_id=members.take("max_deleted_id", stream_id, None),
        entries_added=members.take("entries_added", counter, None),
        groups=members.take("groups", array_of(_group), []),
        idempotency=members.take("idempotency", _idempotency, None),
    )


@_object
def _entry(members: Members) -> Entry:
    return Entry(members.take("id", stream_id), members.take("fields", _entry_fields))


def _entry_fields(value: Any) -> list[tuple[bytes, bytes]]:
    return list(_fields(value).items()) if isinstance(value, dict) else _pairs(value)


@_object
def _group(members: Members) -> Group:
    return Group(
        name=members.take("name", data),
        last_id=members.take("last_id", stream_id),
        entries_read=members.take("entries_read", counter, None),
        pending=members.take("pending", array_of(_pending), []),
        consumers=members.take("consumers", array_of(_consumer), []),
        nacked=members.take("nacked", _ids, []),
    )


@_object
def _pending(members: Members) -> Pending:
    delivered_at_ms, count = (
        members.take("delivered_at_ms", moment, 0),
        members.take("delivery_count", counter, 1),
    )
    return Pending(members.take("id", stream_id), delivered_at_ms, count)


@_object
def _consumer(members: Members) -> Consumer:
    return Consumer(
        name=members.take("name", data),
        seen_at_ms=members.take("seen_at_ms", moment, 0),
        active_at_ms=members.take("active_at_ms", moment, None),
        pending=members.take("pending", _ids, []),
    )


@_object
def _idempotency(members: Members) -> Idempotency:
    unused = Idempotency()
    producers = members.take("producers", array_of(_producer), [])
    if len(dict(producers)) < len(producers):
        raise Malformed("a producer occurs twice")
    return Idempotency(
        duration_seconds=members.take("duration_seconds", counter, unused.duration_seconds),
        max_size=members.take("max_size", counter, unused.max_size),
        producers=dict(producers),
        added=members.take("added", counter, 0),
        duplicates=members.take("duplicates", counter, 0),
    )


@_object
def _producer(members: Members) -> tuple[bytes, list[tuple[bytes, StreamId]]]:
    return members.take("name", data), members.take("ids", array_of(pair_of(data, stream_id)), [])
