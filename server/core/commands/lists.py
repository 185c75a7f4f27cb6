from collections.abc import Sequence
from functools import partial

from server.core.arguments import (
    INT64_MAX,
    Options,
    bounded,
    integer,
    multi_pop,
    not_negative,
    span,
    timeout_from_seconds,
)
from server.core.commands import _common
from server.core.registry import command
from server.core.replies import NULL_ARRAY, OK, Block, Reply, ReplyError, syntax_error, wrong_arity
from server.core.session import Session
from server.core.types.list import List

_ENDS = (b"left", b"right")
_POPS = {True: b"LPOP", False: b"RPOP"}


command("lpush")(partial(_common.push, True, True))
command("rpush")(partial(_common.push, False, True))
command("lpushx")(partial(_common.push, True, False))
command("rpushx")(partial(_common.push, False, False))


def _take(c: Session, key: bytes, count: int, *, left: bool) -> list[bytes] | None:
    if (value := c.db.fetch(key, List)) is None:
        return None
    if taken := value.pop(count, left=left):
        c.db.changed(key, value, len(taken))
    return taken


def _pop(c: Session, key: bytes, count: Sequence[bytes], *, left: bool) -> Reply:
    if len(count) > 1:
        raise wrong_arity(_POPS[left].decode().lower())
    taken = _take(c, key, not_negative(count[0]) if count else 1, left=left)
    if count:
        return NULL_ARRAY if taken is None else taken
    return taken and taken[0]


@command("lpop")
def lpop(c: Session, key: bytes, *count: bytes) -> Reply:
    return _pop(c, key, count, left=True)


@command("rpop")
def rpop(c: Session, key: bytes, *count: bytes) -> Reply:
    return _pop(c, key, count, left=False)


def _blocking_pop(c: Session, arguments: Sequence[bytes], *, left: bool) -> Reply:
    keys, timeout_ms = arguments[:-1], timeout_from_seconds(arguments[-1], c.now_ms)
    for key in keys:
        if taken := _take(c, key, 1, left=left):
            c.log_as(_POPS[left], key)
            return key, taken[0]
    return Block(keys, List, timeout_ms)


@command("blpop")
def blpop(c: Session, *arguments: bytes) -> Reply:
    return _blocking_pop(c, arguments, left=True)


@command("brpop")
def brpop(c: Session, *arguments: bytes) -> Reply:
    return _blocking_pop(c, arguments, left=False)


def _pop_first(c: Session, keys: Sequence[bytes], end: bytes, count: int) -> Reply:
    for key in keys:
        if taken := _take(c, key, count, left=end == b"left"):
            c.log_as(_POPS[end == b"left"], key, len(taken))
            return key, taken
    return None


@command("lmpop")
def lmpop(c: Session, *arguments: bytes) -> Reply:
    return _pop_first(c, *multi_pop(arguments, _ENDS)) or NULL_ARRAY


@command("blmpop")
def blmpop(c: Session, timeout: bytes, *arguments: bytes) -> Reply:
    keys, end, count = multi_pop(arguments, _ENDS)
    timeout_ms = timeout_from_seconds(timeout, c.now_ms)
    return _pop_first(c, keys, end, count) or Block(keys, List, timeout_ms)


def _is_left(end: bytes) -> bool:
    if end.lower() not in _ENDS:
        raise syntax_error()
    return end.lower() == b"left"


@command("lmove")
def lmove(c: Session, source: bytes, destination: bytes, from_end: bytes, to_end: bytes) -> Reply:
    from_left, to_left = _is_left(from_end), _is_left(to_end)
    if (giver := c.db.fetch(source, List)) is None:
        return None
    taker = c.db.fetch(destination, List) or List()
    item = giver[0 if from_left else -1]
    taker.push([item], left=to_left)  # Adding can fail, so it comes before removing.
    c.db.changed(destination, taker)
    giver.drop(1, left=from_left)
    c.db.changed(source, giver, 0)
    return item


@command("rpoplpush")
def rpoplpush(c: Session, source: bytes, destination: bytes) -> Reply:
    return lmove(c, source, destination, b"right", b"left")


def _moved_or_block(c: Session, timeout: bytes, ends: tuple[bytes, bytes], *effect: bytes) -> Reply:
    timeout_ms = timeout_from_seconds(timeout, c.now_ms)
    if (item := lmove(c, effect[1], effect[2], *ends)) is None:
        return Block(effect[1:2], List, timeout_ms, otherwise=None)
    c.log_as(*effect)
    return item


@command("blmove")
def blmove(
    c: Session, source: bytes, destination: bytes, from_end: bytes, to_end: bytes, timeout: bytes
) -> Reply:
    ends = (b"left" if _is_left(from_end) else b"right", b"left" if _is_left(to_end) else b"right")
    return _moved_or_block(c, timeout, ends, b"LMOVE", source, destination, *map(bytes.upper, ends))


@command("brpoplpush")
def brpoplpush(c: Session, source: bytes, destination: bytes, timeout: bytes) -> Reply:
    return _moved_or_block(c, timeout, (b"right", b"left"), b"RPOPLPUSH", source, destination)


def _move_many(
    c: Session, source: bytes, destination: bytes, from_end: bytes, to_end: bytes, how_many: tuple[bytes, ...]
) -> list[bytes] | None:
    """Returns the elements in the destination's order. All are taken before the first is put."""
    from_left, to_left = _is_left(from_end), _is_left(to_end)
    selector, amount, order = how_many if len(how_many) == 3 else (b"count", b"1", b"bulk")
    selector, order = selector.lower(), order.lower()
    if (
        len(how_many) not in (0, 3)
        or selector not in (b"count", b"exactly")
        or order not in (b"obo", b"bulk")
    ):
        raise syntax_error()
    if (count := integer(amount)) < 1:
        raise ReplyError("count should be greater than 0")
    giver = c.db.fetch(source, List)
    if giver is None or (selector == b"exactly" and len(giver) < count):
        return None
    taker = c.db.fetch(destination, List) or List()
    taken = giver.pop(count, left=from_left)
    is_reversed = to_left if order == b"obo" else not from_left
    moved = taken[::-1] if is_reversed else taken
    taker.push(moved[::-1] if to_left else moved, left=to_left)
    c.db.changed(destination, taker)
    c.db.changed(source, giver, 0)
    return moved


@command("lmovem")
def lmovem(
    c: Session, source: bytes, destination: bytes, from_end: bytes, to_end: bytes, *how_many: bytes
) -> Reply:
    return _move_many(c, source, destination, from_end, to_end, how_many)


@command("blmovem")
def blmovem(
    c: Session,
    source: bytes,
    destination: bytes,
    from_end: bytes,
    to_end: bytes,
    timeout: bytes,
    *how_many: bytes,
) -> Reply:
    timeout_ms = timeout_from_seconds(timeout, c.now_ms)
    if (moved := _move_many(c, source, destination, from_end, to_end, how_many)) is None:
        return Block((source,), List, timeout_ms, otherwise=None)
    c.log_as(b"LMOVEM", source, destination, from_end, to_end, *how_many)
    return moved


@command("llen")
def llen(c: Session, key: bytes) -> Reply:
    return len(value) if (value := c.db.read(key, List)) else 0


@command("lindex")
def lindex(c: Session, key: bytes, index: bytes) -> Reply:
    if (value := c.db.read(key, List)) is None:
        return None
    position = integer(index)
    return value[position] if -len(value) <= position < len(value) else None


@command("lset")
def lset(c: Session, key: bytes, index: bytes, item: bytes) -> Reply:
    if (value := c.db.fetch(key, List)) is None:
        raise ReplyError("no such key")
    if not -len(value) <= (position := integer(index)) < len(value):
        raise ReplyError("index out of range")
    value.replace(position, item)
    c.db.changed(key, value)
    return OK


@command("lrange")
def lrange(c: Session, key: bytes, first: bytes, last: bytes) -> Reply:
    start, stop = integer(first), integer(last)
    return value.between(span(start, stop, len(value))) if (value := c.db.read(key, List)) else []


@command("ltrim")
def ltrim(c: Session, key: bytes, first: bytes, last: bytes) -> Reply:
    start, stop = integer(first), integer(last)
    if (value := c.db.fetch(key, List)) is not None:
        kept = span(start, stop, length := len(value))
        value.drop(kept.start if kept else length, left=True)
        value.drop(len(value) - len(kept), left=False)
        c.db.changed(key, value, length - len(kept))
    return OK


@command("linsert")
def linsert(c: Session, key: bytes, side: bytes, pivot: bytes, item: bytes) -> Reply:
    if side.lower() not in (b"before", b"after"):
        raise syntax_error()
    if (value := c.db.fetch(key, List)) is None:
        return 0
    if not (found := value.find(pivot, most=1)):
        return -1
    value.insert(found[0] + (side.lower() == b"after"), item)
    c.db.changed(key, value)
    return len(value)


@command("lrem")
def lrem(c: Session, key: bytes, count: bytes, item: bytes) -> Reply:
    limit = integer(count) if c.is_replaying else bounded(count, -INT64_MAX)  # Redis 7.2 accepts -2**63.
    if (value := c.db.fetch(key, List)) is None:
        return 0
    if removed := value.remove(item, abs(limit), left=limit >= 0):
        c.db.changed(key, value, removed)
    return removed


@command("lpos")
def lpos(c: Session, key: bytes, item: bytes, *arguments: bytes) -> Reply:
    rank, count, reach = 1, None, 0
    options = Options(arguments)
    for word in options:
        if word == b"rank":
            if not (rank := bounded(options.operand(), -INT64_MAX)):
                raise ReplyError(
                    "RANK can't be zero: use 1 to start from the first match, 2 from the second ... "
                    "or use negative to start from the end of the list"
                )
        elif word == b"count":
            count = not_negative(options.operand(), "COUNT can't be negative")
        elif word == b"maxlen":
            reach = not_negative(options.operand(), "MAXLEN can't be negative")
        else:
            raise syntax_error()
    value, most = c.db.read(key, List) or List(), 1 if count is None else count
    found = value.find(item, left=rank > 0, skip=abs(rank) - 1, most=most, reach=reach)
    return next(iter(found), None) if count is None else found
