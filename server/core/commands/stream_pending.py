"""Lists, acknowledges and claims the pending entries of a consumer group."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from server.core.arguments import INT64_MAX, Options, bounded, integer
from server.core.commands.stream_arguments import entry_id, parse_id, range_end, range_start
from server.core.commands.stream_consumer_actions import ConsumerAction, find_group
from server.core.commands.stream_groups import group_changed
from server.core.registry import command
from server.core.replies import NULL_ARRAY, Reply, ReplyError, shown, syntax_error
from server.core.session import Session
from server.core.types.stream import Stream
from server.core.types.stream_group import Delivery, Group, capped
from server.core.types.stream_ids import id_text

_AUTOCLAIM_COUNT = 100
_MOST_AUTOCLAIM_COUNT = INT64_MAX // 16
_ATTEMPTS_PER_CLAIM = 10


def elapsed(c: Session, since_ms: int) -> int:
    return capped(max(c.now_ms - since_ms, 0))


def is_idle(c: Session, delivery: Delivery, least_ms: int) -> bool:
    return delivery.owner is None or elapsed(c, delivery.at_ms) >= least_ms


@command("xack")
def xack(c: Session, key: bytes, name: bytes, *texts: bytes) -> Reply:
    stream = c.db.read(key, Stream)
    if stream is None or (group := stream.groups.get(name)) is None:
        return 0
    ids = [entry_id(text) for text in texts]
    if acknowledged := sum(map(group.acknowledge, ids)):
        group_changed(c, key, stream, group, acknowledged)
    return acknowledged


@command("xpending")
def xpending(c: Session, key: bytes, name: bytes, *arguments: bytes) -> Reply:
    if not arguments:
        return _summary(find_group(c, key, name)[1])
    if not 3 <= len(arguments) <= 6:
        raise syntax_error()
    least_idle = 0
    if arguments[0].lower() == b"idle":
        least_idle, arguments = integer(arguments[1]), arguments[2:]
    start, end, amount = Options(arguments).operands(3)
    count, first, last = max(integer(amount), 0), range_start(start), range_end(end)
    _, group = find_group(c, key, name)
    if (holder := group.consumers.get(arguments[3]) if arguments[3:] else group) is None:
        return []
    idle = (each for each in holder.pending.between(first, last) if is_idle(c, each, least_idle))
    return [
        (
            id_text(each.id),
            each.owner or b"",
            -1 if each.owner is None else elapsed(c, each.at_ms),
            each.count,
        )
        for each in islice(idle, count)
    ]


def _summary(group: Group) -> Reply:
    if not (pending := group.pending):
        return [0, None, None, NULL_ARRAY]
    owners = [(each.name, b"%d" % len(each.pending)) for each in group.consumers_in_order() if each.pending]
    return [len(pending), id_text(pending[0].id), id_text(pending[-1].id), owners]


@dataclass(slots=True)
class _Claim:
    at_ms: int
    retry_count: int = -1
    last_id: int = 0
    is_forced: bool = False
    only_ids: bool = False

    def take(self, action: ConsumerAction, id: int, count: int) -> Reply:
        """`count` is the number of deliveries so far."""
        if self.retry_count >= 0:
            count = self.retry_count
        elif not self.only_ids:
            count += 1
        action.take(id, self.at_ms, count)
        return id_text(id) if self.only_ids else (id_text(id), action.stream.find(id))


def _claim_options(arguments: Sequence[bytes], now_ms: int) -> _Claim:
    claim, options = _Claim(now_ms), Options(arguments)
    for word in options:
        if word == b"force":
            claim.is_forced = True
        elif word == b"justid":
            claim.only_ids = True
        elif word == b"lastid" and options.left:
            claim.last_id = entry_id(options.operand())
        elif word in (b"idle", b"time", b"retrycount") and options.left:
            number = integer(options.operand(), f"Invalid {word.upper().decode()} option argument for XCLAIM")
            if word == b"retrycount":
                claim.retry_count = number
            else:
                at_ms = number if word == b"time" else now_ms - number
                claim.at_ms = at_ms if 0 <= at_ms <= now_ms else now_ms
        else:
            raise ReplyError(f"Unrecognized XCLAIM option '{shown(options.latest)}'")
    return claim


@command("xclaim")
def xclaim(c: Session, key: bytes, name: bytes, consumer: bytes, idle: bytes, *arguments: bytes) -> Reply:
    stream, group = find_group(c, key, name)
    least_idle = integer(idle, "Invalid min-idle-time argument for XCLAIM")
    ids = []
    for text in arguments:
        if (id := parse_id(text)) is None:
            break
        ids.append(id)
    claim = _claim_options(arguments[len(ids) :], c.now_ms)
    action = ConsumerAction(c, key, stream, group, consumer)
    has_advanced, group.last_id = claim.last_id > group.last_id, max(group.last_id, claim.last_id)
    claimed, dropped = [], 0
    for id in ids:
        delivery, exists = group.pending.find(id), stream.find(id) is not None
        if delivery is None:
            if exists and claim.is_forced:
                claimed.append(claim.take(action, id, 1))
        elif not exists and not c.is_replaying_log_of("redis-6.2"):
            action.drop(delivery)
            dropped += 1
        elif is_idle(c, delivery, least_idle):
            claimed.append(claim.take(action, id, delivery.count))
    action.finish(len(claimed) + dropped or has_advanced)
    return claimed


@command("xautoclaim")
def xautoclaim(
    c: Session, key: bytes, name: bytes, consumer: bytes, idle: bytes, start: bytes, *arguments: bytes
) -> Reply:
    c.db.probe(key)  # The key expires even if the arguments are wrong.
    least_idle = integer(idle, "Invalid min-idle-time argument for XAUTOCLAIM")
    first, count, claim = range_start(start), _AUTOCLAIM_COUNT, _Claim(c.now_ms)
    options = Options(arguments)
    for word in options:
        if word == b"count":
            count = bounded(options.operand(), 1, _MOST_AUTOCLAIM_COUNT, "COUNT must be > 0")
        elif word == b"justid":
            claim.only_ids = True
        else:
            raise syntax_error()
    stream, group = find_group(c, key, name)
    candidates = group.pending.between(first)
    live: list[Delivery] = []
    dead: list[Delivery] = []
    for delivery in islice(candidates, count * _ATTEMPTS_PER_CLAIM):
        if stream.find(delivery.id) is None:
            dead.append(delivery)
        elif is_idle(c, delivery, least_idle):
            live.append(delivery)
        if len(live) + len(dead) == count:
            break
    cursor = next((delivery.id for delivery in candidates), 0)
    action = ConsumerAction(c, key, stream, group, consumer)
    claimed = [claim.take(action, delivery.id, delivery.count) for delivery in live]
    for delivery in dead:
        action.drop(delivery)
    action.finish(len(live) + len(dead))
    return [id_text(cursor), claimed, [id_text(delivery.id) for delivery in dead]]
