"""Encodes a stream, in the layout that _streams.pyx describes."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain

from rdbkit.kernels._buffer import Spool
from rdbkit.rdb import dialects
from rdbkit.rdb.grammar._pack import pack_length, pack_listpack, pack_strings
from rdbkit.rdb.grammar._visitor import Trait
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.targets import Target
from rdbkit.values import Entry, Group, Idempotency, Stream, StreamId

_VERSIONS = (dialects.STREAM_1, dialects.STREAM_2, dialects.STREAM_3, dialects.STREAM_4, dialects.STREAM_5)
_NODE_ENTRIES = 100
_NODE_BYTES = 4096
_SAME_FIELDS = 2
_UNKNOWN_ENTRIES_READ = (1 << 64) - 1
_ZERO = StreamId(0, 0)
_RAW_ID = struct.Struct(">QQ")
_MILLISECONDS = struct.Struct("<q")


class FirstInNode(Entry):
    """If a stream's first entry is one of these, then they alone decide where its nodes begin."""

    __slots__ = ()


def newest_stream_version(target: Target) -> int:
    return sum(map(target.knows, _VERSIONS))


def needed_stream_version(stream: Stream) -> int:
    """Returns the oldest stream version that can hold everything in the stream."""
    if any(group.nacked for group in stream.groups):
        return 5
    if stream.idempotency is not None:
        return 4
    if any(each.active_at_ms is not None for group in stream.groups for each in group.consumers):
        return 3
    counters = (stream.entries_added, stream.max_deleted_id, *(group.entries_read for group in stream.groups))
    return 2 if any(counter is not None for counter in counters) else 1


def encode_stream(parts: Iterable[Stream], target: Target) -> Packed:
    ending = Stream()

    def entries() -> Iterator[Entry]:
        nonlocal ending
        for part in parts:
            ending = part
            yield from part.entries

    spool, nodes, length, first_id, newest_id = Spool(), 0, 0, _ZERO, _ZERO
    for node in _nodes(entries()):
        first_id, newest_id = first_id if nodes else node[0].id, node[-1].id
        nodes, length = nodes + 1, length + len(node)
        spool.write(pack_strings([_RAW_ID.pack(*node[0].id)]))
        spool.write(pack_listpack(_node_entries(node), target.backlen == Trait.PADDED_BACKLEN))
    packed_nodes = spool.finish()

    version = min(needed_stream_version(ending), newest_stream_version(target))
    spool.write(pack_length(nodes))
    spool.write(packed_nodes)
    spool.write(pack_length(length, *max(ending.last_id, newest_id)))
    if version >= 2:
        added = max(ending.entries_added or 0, length)
        spool.write(pack_length(*first_id, *(ending.max_deleted_id or _ZERO), added))
    spool.write(pack_length(len(ending.groups)))
    for piece in chain.from_iterable(_group(group, version) for group in ending.groups):
        spool.write(piece)
    if version >= 4:
        spool.write(b"".join(_idempotency(ending.idempotency or Idempotency())))
    return Packed(_VERSIONS[version - 1], spool.finish())


def _nodes(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    node: list[Entry] = []
    size, is_divided = 0, False
    for entry in entries:
        if not entry.fields:
            raise ValueError(f"the stream entry {entry.id} has no fields")
        if not node:
            is_divided = type(entry) is FirstInNode
        elif type(entry) is FirstInNode if is_divided else size >= _NODE_BYTES or len(node) == _NODE_ENTRIES:
            yield node
            node, size = [], 0
        node.append(entry)
        size += sum(len(value) + 2 for _, value in entry.fields)
    if node:
        yield node


def _node_entries(node: list[Entry]) -> list[bytes | int]:
    master_ms, master_seq = node[0].id
    names = [name for name, _ in node[0].fields]
    entries: list[bytes | int] = [len(node), 0, len(names), *names, 0]
    for (ms, seq), fields in node:
        deltas = (_signed(ms - master_ms), _signed(seq - master_seq))
        if [name for name, _ in fields] == names:
            entries += _SAME_FIELDS, *deltas, *(value for _, value in fields), 3 + len(fields)
        else:
            entries += 0, *deltas, len(fields), *chain.from_iterable(fields), 4 + 2 * len(fields)
    return entries


def _signed(delta: int) -> int:
    return (delta + (1 << 63)) % (1 << 64) - (1 << 63)


def _group(group: Group, version: int) -> Iterator[bytes]:
    yield pack_strings([group.name]) + pack_length(*group.last_id)
    if version >= 2:
        yield pack_length(_UNKNOWN_ENTRIES_READ if group.entries_read is None else group.entries_read)
    yield pack_length(len(group.pending))
    for id, delivered_at_ms, count in group.pending:
        yield _RAW_ID.pack(*id) + _MILLISECONDS.pack(delivered_at_ms) + pack_length(count)
    yield pack_length(len(group.consumers))
    for consumer in group.consumers:
        yield pack_strings([consumer.name]) + _MILLISECONDS.pack(consumer.seen_at_ms)
        if version >= 3:
            active_at_ms = consumer.active_at_ms
            yield _MILLISECONDS.pack(consumer.seen_at_ms if active_at_ms is None else active_at_ms)
        yield pack_length(len(consumer.pending))
        yield from (_RAW_ID.pack(*id) for id in consumer.pending)
    if version >= 5:
        yield pack_length(len(group.nacked))
        yield from (_RAW_ID.pack(*id) for id in group.nacked)


def _idempotency(state: Idempotency) -> Iterator[bytes]:
    yield pack_length(state.duration_seconds, state.max_size, len(state.producers))
    for producer, records in state.producers.items():
        yield pack_strings([producer]) + pack_length(len(records))
        for idempotent_id, id in records:
            yield pack_strings([idempotent_id]) + pack_length(*id)
    yield pack_length(state.added, state.duplicates)
