"""Implements XREAD and XREADGROUP."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from server.core.arguments import Options, integer, timeout_from_milliseconds
from server.core.commands.stream_arguments import entry_id
from server.core.commands.stream_consumer_actions import ConsumerAction, find_group
from server.core.commands.stream_pending import elapsed
from server.core.commands.streams import listed
from server.core.registry import command
from server.core.replies import NULL_ARRAY, Block, Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types.stream import Stream
from server.core.types.stream_group import Delivery, Group
from server.core.types.stream_ids import LAST_ID, id_text

_UNDELIVERED = LAST_ID  # This stands for `>`, as it does in Redis.


@dataclass(slots=True)
class _Request:
    keys: Sequence[bytes] = ()
    positions: Sequence[bytes] = ()
    count: int | None = None
    timeout_ms: int | None = None
    group_and_consumer: Sequence[bytes] = ()
    needs_acknowledgement: bool = True
    least_idle_ms: int | None = None  # This is the operand of CLAIM.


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
        elif word == b"claim" and options.left:
            request.least_idle_ms = _least_idle(options.operand()) if for_group else None
        else:
            break
        if word in (b"group", b"noack", b"claim") and not for_group:
            option = word.upper().decode()
            raise ReplyError(
                f"The {option} option is only supported by XREADGROUP. You called XREAD instead."
            )
    raise syntax_error()


def _least_idle(text: bytes) -> int:
    if (milliseconds := integer(text, "min-idle-time is not an integer or out of range")) < 0:
        raise ReplyError("min-idle-time must be a positive integer")
    return milliseconds


def _by_key(c: Session, found: list[tuple[bytes, list[Reply]]]) -> Reply:
    if not c.resp3:
        return found
    merged: dict[bytes, list[Reply]] = {}
    for key, entries in found:  # A key can be named twice, and none of its entries may be lost.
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
        action = ConsumerAction(c, key, stream, group, consumer_name)
        last_id = group.last_id
        if after != _UNDELIVERED:
            found.append((key, _read_pending(action, after, request.count)))
            request.least_idle_ms = None  # As in Redis, this disables CLAIM for the later keys too.
        elif entries := _read_idle_and_new(c, action, request):
            found.append((key, entries))
        has_advanced = group.last_id != last_id
        action.finish(int(has_advanced), has_advanced=has_advanced)
    if found:
        return _by_key(c, found)
    if request.timeout_ms is None:
        return NULL_ARRAY
    if request.least_idle_ms is not None:
        for key, stream, group, _ in sources:
            since_ms = next((each.at_ms for each in _claimable(stream, group)), c.now_ms)
            due_ms = since_ms + request.least_idle_ms
            c.engine.alarms[c.db, key] = min(due_ms, c.engine.alarms.get((c.db, key), due_ms))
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


def _claimable(stream: Stream, group: Group) -> Iterator[Delivery]:
    return (each for each in group.longest_idle_first() if stream.find(each.id) is not None)


def _read_idle_and_new(c: Session, action: ConsumerAction, request: _Request) -> list[Reply]:
    """With CLAIM, each entry also tells how long it was idle and how often it had been delivered."""
    if (least_ms := request.least_idle_ms) is None:
        return _read_new(action, request, request.count, c.now_ms)
    idle = takewhile(lambda each: elapsed(c, each.at_ms) >= least_ms, _claimable(action.stream, action.group))
    entries: list[Reply] = []
    for each in list(islice(idle, request.count)):
        entries.append((id_text(each.id), action.stream.find(each.id), elapsed(c, each.at_ms), each.count))
        action.take(each.id, c.now_ms, each.count + 1)
    room = None if request.count is None else request.count - len(entries)
    return entries + [(*entry, 0, 0) for entry in _read_new(action, request, room, c.now_ms)]


def _read_new(action: ConsumerAction, request: _Request, count: int | None, now_ms: int) -> list[Reply]:
    if action.stream.top_id <= action.group.last_id:
        return []
    entries = list(islice(action.stream.between(action.group.last_id + 1), count))
    for id, _ in entries:
        action.stream.advance(action.group, id)
        if request.needs_acknowledgement:
            action.take(id, now_ms, 1)
    return listed(entries)


def _read_pending(action: ConsumerAction, after: int, count: int | None) -> list[Reply]:
    entries: list[Reply] = []
    for delivery in islice(action.consumer.pending.between(after + 1), count):
        if (fields := action.stream.find(delivery.id)) is not None:
            action.read_again(delivery)
        entries.append((id_text(delivery.id), NULL_ARRAY if fields is None else fields))
    return entries
