"""XREAD and XREADGROUP."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from server.core.arguments import Options, integer, timeout_from_milliseconds
from server.core.commands.stream_arguments import entry_id
from server.core.commands.stream_visit import Visit, find_group
from server.core.commands.streams import listed
from server.core.registry import command
from server.core.replies import NULL_ARRAY, Block, Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types.stream import Stream
from server.core.types.stream_ids import LAST_ID, id_text

_UNDELIVERED = LAST_ID  # `>`, for which Redis takes the highest id too


@dataclass(slots=True)
class _Request:
    keys: Sequence[bytes] = ()
    positions: Sequence[bytes] = ()
    count: int | None = None
    timeout_ms: int | None = None
    group_and_consumer: Sequence[bytes] = ()
    needs_acknowledgement: bool = True


def _request(c: Session, arguments: Sequence[bytes], *, for_group: bool) -> _Request:
    request, options = _Request(), Options(arguments)
    for word in options:
        if word == b"block":
            request.timeout_ms = timeout_from_milliseconds(options.operand(), c.now_ms)
        elif word == b"count":
            request.count = max(integer(options.operand()), 0) or None
        elif word == b"streams" and options.left:
            if options.left % 2:
                name, sign = ("xreadgroup", ">") if for_group else ("xread", "$")
                raise ReplyError(
                    f"Unbalanced '{name}' list of streams: "
                    f"for each stream key an ID or '{sign}' must be specified."
                )
            request.keys = options.operands(options.left // 2)
            request.positions = options.operands(options.left)
            return request
        elif word == b"group":
            request.group_and_consumer = options.operands(2)
        elif word == b"noack":
            request.needs_acknowledgement = False
        else:
            break
        if word in (b"group", b"noack") and not for_group:
            option = word.upper().decode()
            raise ReplyError(
                f"The {option} option is only supported by XREADGROUP. You called XREAD instead."
            )
    raise syntax_error()


def _by_key(c: Session, found: list[tuple[bytes, list[Reply]]]) -> Reply:
    if not c.resp3:
        return found
    merged: dict[bytes, list[Reply]] = {}
    for key, entries in found:  # a key that was named twice must lose nothing that it delivered
        merged.setdefault(key, []).extend(entries)
    return merged


@command("xread")
def xread(c: Session, *arguments: bytes) -> Reply:
    request = _request(c, arguments, for_group=False)
    sources = []
    for key, position in zip(request.keys, request.positions, strict=True):
        stream = c.db.read(key, Stream) or Stream()
        sources.append((key, stream, _id_before_reading(stream, position)))
    found = [
        (key, listed(stream.between(after + 1), request.count))
        for key, stream, after in sources
        if stream.top_id > after
    ]
    if found:
        return _by_key(c, found)
    if request.timeout_ms is None:
        return NULL_ARRAY
    # Only `$` is pinned: `+` still means the newest entry when the wait ends.
    pinned = [
        id_text(after) if position == b"$" else position
        for position, (_, _, after) in zip(request.positions, sources, strict=True)
    ]
    return Block(
        request.keys, Stream, request.timeout_ms, argv=[b"XREAD", *arguments[: -len(pinned)], *pinned]
    )


def _id_before_reading(stream: Stream, position: bytes) -> int:
    if position == b">":
        raise ReplyError(
            "The > ID can be specified only when calling XREADGROUP "
            "using the GROUP <group> <consumer> option."
        )
    if position == b"+":
        return max(stream.top_id - 1, 0)
    return stream.last_id if position == b"$" else entry_id(position)


@command("xreadgroup")
def xreadgroup(c: Session, *arguments: bytes) -> Reply:
    request = _request(c, arguments, for_group=True)
    if not request.group_and_consumer:
        raise ReplyError("Missing GROUP option for XREADGROUP")
    group_name, consumer_name = request.group_and_consumer
    sources = [
        (key, *find_group(c, key, group_name, " in XREADGROUP with GROUP option"), _group_position(position))
        for key, position in zip(request.keys, request.positions, strict=True)
    ]
    found = []
    for key, stream, group, after in sources:
        visit = Visit(c, key, stream, group, consumer_name)
        if has_news := after == _UNDELIVERED and stream.top_id > group.last_id:
            found.append((key, _read_new(visit, request, c.now_ms)))
        elif after != _UNDELIVERED:
            found.append((key, _read_pending(visit, after, request.count)))
        visit.finish(has_advanced=has_news)
    if found:
        return _by_key(c, found)
    if request.timeout_ms is None:
        return NULL_ARRAY
    return Block(request.keys, Stream, request.timeout_ms, wakes_when_gone=True)


def _group_position(position: bytes) -> int:
    if position in (b"$", b"+"):
        sign = position.decode()
        raise ReplyError(
            f"The {sign} ID is meaningless in the context of XREADGROUP: you want to read the history of "
            "this consumer by specifying a proper ID, or use the > ID to get new messages. "
            f"The {sign} ID would just return an empty result set."
        )
    return _UNDELIVERED if position == b">" else entry_id(position)


def _read_new(visit: Visit, request: _Request, now_ms: int) -> list[Reply]:
    entries = list(islice(visit.stream.between(visit.group.last_id + 1), request.count))
    for id, _ in entries:
        visit.stream.advance(visit.group, id)
        if request.needs_acknowledgement:
            visit.take(id, now_ms, 1)
    return listed(entries)


def _read_pending(visit: Visit, after: int, count: int | None) -> list[Reply]:
    entries: list[Reply] = []
    for delivery in islice(visit.consumer.pending.between(after + 1), count):
        if (fields := visit.stream.find(delivery.id)) is not None:
            visit.read_again(delivery)
        entries.append((id_text(delivery.id), NULL_ARRAY if fields is None else fields))
    return entries
