"""Implements the sorted-set commands on single members, and the pops."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

from rdbkit.kernels._doubles import score_text
from server.core.arguments import INT64_MAX, bounded, multi_pop, not_negative, real, timeout_from_seconds
from server.core.commands import _common
from server.core.commands.failed_writes import stop_short
from server.core.commands.scanning import FINISHED_SCAN, scan_cursor, scan_options
from server.core.registry import command
from server.core.replies import NULL_ARRAY, Block, Pairs, Reply, ReplyError, syntax_error, wrong_arity
from server.core.session import Session
from server.core.types.members import sample
from server.core.types.sorted_set import Entry, SortedSet

_ADD_FLAGS = frozenset({b"nx", b"xx", b"gt", b"lt", b"ch", b"incr"})
_ENDS = (b"min", b"max")


def listing(entries: Iterable[Entry], with_scores: bool) -> Reply:
    if with_scores:
        return Pairs([(member, score) for score, member in entries])
    return [member for _, member in entries]


def store(c: Session, key: bytes, zset: SortedSet) -> int:
    """Replaces the key's value, or deletes the key if the sorted set is empty."""
    c.db.replace(key, zset)
    return len(zset)


def leading_flags(arguments: Sequence[bytes], known: frozenset[bytes]) -> tuple[set[bytes], Sequence[bytes]]:
    """Returns the flags in lower case, and the arguments after them."""
    count = next((at for at, word in enumerate(arguments) if word.lower() not in known), len(arguments))
    return {word.lower() for word in arguments[:count]}, arguments[count:]


def _add_with_flags(c: Session, key: bytes, arguments: Sequence[bytes]) -> Reply:
    return _add(c, key, *leading_flags(arguments, _ADD_FLAGS))


zadd = command("zadd")(partial(_common.zadd, _add_with_flags))


@command("zincrby")
def zincrby(c: Session, key: bytes, amount: bytes, member: bytes) -> Reply:
    return zadd(c, key, b"incr", amount, member)


def _check_flags(flags: set[bytes], arguments: int) -> None:
    if not arguments or arguments % 2:
        raise syntax_error()
    if flags >= {b"nx", b"xx"}:
        raise ReplyError("XX and NX options at the same time are not compatible")
    if len(flags & {b"nx", b"gt", b"lt"}) > 1:
        raise ReplyError("GT, LT, and/or NX options at the same time are not compatible")
    if b"incr" in flags and arguments > 2:
        raise ReplyError("INCR option supports a single increment-element pair")


def _add(c: Session, key: bytes, flags: set[bytes], arguments: Sequence[bytes]) -> Reply:
    _check_flags(flags, len(arguments))
    scores = [real(text) for text in arguments[::2]]
    zset = c.db.fetch(key, SortedSet) or SortedSet()
    zset.expect(len(scores))
    added = changed = 0
    accepted = None
    try:
        for score, member in zip(scores, arguments[1::2], strict=True):
            old = zset.get(member)
            if (b"xx" if old is None else b"nx") in flags:
                continue
            if old is not None:
                if b"incr" in flags and math.isnan(score := score + old):
                    raise ReplyError("resulting score is not a number (NaN)")
                if (b"gt" in flags and score <= old) or (b"lt" in flags and score >= old):
                    continue
            accepted = score
            if score != old:
                added += zset.set(member, score)
                changed += 1
    except MemoryError:
        held = [word for each in arguments[1::2] if each in zset for word in (score_text(zset[each]), each)]
        stop_short(c, b"ZADD", key, zset, held)
    if changed:
        c.db.changed(key, zset, changed)
    return accepted if b"incr" in flags else changed if b"ch" in flags else added


@command("zrem")
def zrem(c: Session, key: bytes, *members: bytes) -> Reply:
    if (zset := c.db.fetch(key, SortedSet)) is None:
        return 0
    if removed := sum(map(zset.remove, members)):
        c.db.changed(key, zset, removed)
    return removed


@command("zcard")
def zcard(c: Session, key: bytes) -> Reply:
    zset = c.db.read(key, SortedSet)
    return 0 if zset is None else len(zset)


@command("zscore")
def zscore(c: Session, key: bytes, member: bytes) -> Reply:
    return zmscore(c, key, member)[0]


@command("zmscore")
def zmscore(c: Session, key: bytes, *members: bytes) -> list[float | None]:
    zset = c.db.read(key, SortedSet)
    return [None if zset is None else zset.get(member) for member in members]


@command("zrank")
def zrank(c: Session, key: bytes, member: bytes, *options: bytes, reverse: bool = False) -> Reply:
    if len(options) > 1:
        raise wrong_arity("zrevrank" if reverse else "zrank")
    if options and options[0].lower() != b"withscore":
        raise syntax_error()
    if (zset := c.db.read(key, SortedSet)) is None or member not in zset:
        return NULL_ARRAY if options else None
    rank = len(zset) - 1 - zset.rank(member) if reverse else zset.rank(member)
    return (rank, zset[member]) if options else rank


@command("zrevrank")
def zrevrank(c: Session, key: bytes, member: bytes, *options: bytes) -> Reply:
    return zrank(c, key, member, *options, reverse=True)


@command("zrandmember")
def zrandmember(c: Session, key: bytes, amount: bytes | None = None, *options: bytes) -> Reply:
    count = 1 if amount is None else bounded(amount, -INT64_MAX)
    if [word.lower() for word in options] not in ([], [b"withscores"]):
        raise syntax_error()
    if options and abs(count) > INT64_MAX // 2:
        raise ReplyError("value is out of range")
    if (zset := c.db.read(key, SortedSet)) is None:
        return None if amount is None else []
    members = zset.in_order()[::-1] if count >= len(zset) else sample(zset, count, c.engine.chance)
    if options:
        return Pairs([(member, zset[member]) for member in members])
    return members[0] if amount is None else members


@command("zscan")
def zscan(c: Session, key: bytes, position: bytes, *arguments: bytes) -> Reply:
    cursor = scan_cursor(position)
    if (zset := c.db.read(key, SortedSet)) is None:
        return FINISHED_SCAN
    options = scan_options(arguments, "zscan")
    cursor, members = zset.scan(cursor, options.count)
    # Redis prints the scores of a large set with all 17 digits, in this command alone.
    printed = score_text if zset.is_compact else b"%.17g".__mod__
    return b"%d" % cursor, [
        word for member in options.chosen(members) for word in (member, printed(zset[member]))
    ]


def _pop(c: Session, key: bytes, end: bytes, count: int) -> list[tuple[bytes, float]]:
    if (zset := c.db.fetch(key, SortedSet)) is None or not count:
        return []
    popped = zset.remove_ranks(range(len(zset))[:: -1 if end == b"max" else 1][:count])
    c.db.changed(key, zset, len(popped))
    return [(member, score) for score, member in popped]


def _pop_from_one(c: Session, key: bytes, end: bytes, arguments: Sequence[bytes]) -> Reply:
    if len(arguments) > 1:
        raise syntax_error()
    if arguments:
        return Pairs(_pop(c, key, end, not_negative(arguments[0])))
    return next(iter(_pop(c, key, end, 1)), ())


@command("zpopmin")
def zpopmin(c: Session, key: bytes, *arguments: bytes) -> Reply:
    return _pop_from_one(c, key, b"min", arguments)


@command("zpopmax")
def zpopmax(c: Session, key: bytes, *arguments: bytes) -> Reply:
    return _pop_from_one(c, key, b"max", arguments)


def _pop_or_block(c: Session, end: bytes, arguments: Sequence[bytes]) -> Reply:
    keys, timeout_ms = arguments[:-1], timeout_from_seconds(arguments[-1], c.now_ms)
    for key in keys:
        if popped := _pop(c, key, end, 1):
            c.log_as(b"ZPOP" + end.upper(), key)
            return key, *popped[0]
    return Block(keys, SortedSet, timeout_ms)


@command("bzpopmin")
def bzpopmin(c: Session, *arguments: bytes) -> Reply:
    return _pop_or_block(c, b"min", arguments)


@command("bzpopmax")
def bzpopmax(c: Session, *arguments: bytes) -> Reply:
    return _pop_or_block(c, b"max", arguments)


def _pop_from_first(c: Session, keys: Sequence[bytes], end: bytes, count: int) -> Reply:
    for key in keys:
        if popped := _pop(c, key, end, count):
            c.log_as(b"ZPOP" + end.upper(), key, len(popped))
            return key, popped
    return None


@command("zmpop")
def zmpop(c: Session, *arguments: bytes) -> Reply:
    return _pop_from_first(c, *multi_pop(arguments, _ENDS)) or NULL_ARRAY


@command("bzmpop")
def bzmpop(c: Session, timeout: bytes, *arguments: bytes) -> Reply:
    keys, end, count = multi_pop(arguments, _ENDS)
    timeout_ms = timeout_from_seconds(timeout, c.now_ms)
    return _pop_from_first(c, keys, end, count) or Block(keys, SortedSet, timeout_ms)
