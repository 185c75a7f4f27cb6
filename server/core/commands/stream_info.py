"""Implements XINFO."""

from collections.abc import Sequence
from itertools import islice

from server.core.arguments import integer
from server.core.commands.stream_arguments import existing
from server.core.commands.stream_groups import named_group
from server.core.commands.stream_pending import elapsed
from server.core.commands.streams import listed
from server.core.registry import command
from server.core.replies import Reply, bad_subcommand
from server.core.session import Session
from server.core.types.stream import Stream
from server.core.types.stream_group import NEVER, Consumer, Group
from server.core.types.stream_ids import id_text

_DEFAULT_COUNT = 10


@command("xinfo|consumers")
def consumers(c: Session, key: bytes, name: bytes) -> Reply:
    group = named_group(existing(c.db.read(key, Stream)), key, name)
    return [
        {
            b"name": consumer.name,
            b"pending": len(consumer.pending),
            b"idle": elapsed(c, consumer.seen_at_ms),
            b"inactive": NEVER if consumer.active_at_ms == NEVER else elapsed(c, consumer.active_at_ms),
        }
        for consumer in group.consumers_in_order()
    ]


@command("xinfo|groups")
def groups(c: Session, key: bytes) -> Reply:
    stream = existing(c.db.read(key, Stream))
    return [
        {b"name": group.name, b"consumers": len(group.consumers), b"pending": len(group.pending)}
        | _progress(stream, group)
        for group in stream.groups_in_order()
    ]


@command("xinfo|stream")
def stream_(c: Session, key: bytes, *arguments: bytes) -> Reply:
    stream = existing(c.db.read(key, Stream))
    outline: dict[bytes, Reply] = {
        b"length": stream.length,
        b"radix-tree-keys": len(stream.nodes),
        # This is an estimate, since there is no radix tree here.
        b"radix-tree-nodes": 2 * len(stream.nodes) or 1,
        b"last-generated-id": id_text(stream.last_id),
        b"max-deleted-entry-id": id_text(stream.max_deleted_id),
        b"entries-added": stream.entries_added,
        b"recorded-first-entry-id": id_text(stream.first_id),
    }
    if (producers := stream.producers) is not None and producers.is_in_use:
        outline |= {
            b"idmp-duration": producers.duration_seconds,
            b"idmp-maxsize": producers.max_size,
            b"pids-tracked": len(producers.records),
            b"iids-tracked": sum(map(len, producers.records.values())),
            b"iids-added": producers.added,
            b"iids-duplicates": producers.duplicates,
        }
    if arguments:
        count = _full_count(arguments)
        return outline | {
            b"entries": listed(stream.between(), count),
            b"groups": [_full_group(stream, group, count) for group in stream.groups_in_order()],
        }
    first, last = listed(stream.between(), 1) + listed(stream.between(backwards=True), 1) or (None, None)
    return outline | {b"groups": len(stream.groups), b"first-entry": first, b"last-entry": last}


def _full_count(arguments: Sequence[bytes]) -> int | None:
    """Parses `FULL [COUNT n]`. None means no limit."""
    words = [word.lower() for word in arguments[:2]]
    if words == [b"full"]:
        return _DEFAULT_COUNT
    if words != [b"full", b"count"] or len(arguments) != 3:
        raise bad_subcommand("xinfo", b"STREAM")
    count = integer(arguments[2])
    return _DEFAULT_COUNT if count < 0 else count or None


def _progress(stream: Stream, group: Group) -> dict[bytes, Reply]:
    return {
        b"last-delivered-id": id_text(group.last_id),
        b"entries-read": group.entries_read,
        b"lag": stream.lag(group),
    }


def _full_group(stream: Stream, group: Group, count: int | None) -> Reply:
    pending = islice(group.pending.between(), count)
    return {
        b"name": group.name,
        **_progress(stream, group),
        b"pel-count": len(group.pending),
        **({b"nacked-count": group.released} if group.released else {}),
        b"pending": [(id_text(each.id), each.owner or b"", each.at_ms, each.count) for each in pending],
        b"consumers": [_full_consumer(consumer, count) for consumer in group.consumers_in_order()],
    }


def _full_consumer(consumer: Consumer, count: int | None) -> Reply:
    pending = islice(consumer.pending.between(), count)
    return {
        b"name": consumer.name,
        b"seen-time": consumer.seen_at_ms,
        b"active-time": consumer.active_at_ms,
        b"pel-count": len(consumer.pending),
        b"pending": [(id_text(each.id), each.at_ms, each.count) for each in pending],
    }
