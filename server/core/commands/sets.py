from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeAlias

from server.core.arguments import INT64_MAX, Options, bounded, not_negative
from server.core.commands import _common
from server.core.commands.scanning import FINISHED_SCAN, scan_cursor, scan_options
from server.core.registry import command
from server.core.replies import Members, Reply, ReplyError, syntax_error
from server.core.session import Session
from server.core.types import members
from server.core.types.set import Set

_Operation: TypeAlias = Callable[[list[Set]], Iterable[bytes]]

_MEMBERS_A_LOGGED_COMMAND = 1024


def _read(c: Session, key: bytes) -> Set:
    return c.db.read(key, Set) or Set()


command("sadd")(_common.sadd)


@command("srem")
def srem(c: Session, key: bytes, *old: bytes) -> Reply:
    value = c.db.fetch(key, Set) or Set()
    if removed := sum(map(value.remove, old)):
        c.db.changed(key, value, removed)
    return removed


@command("smove")
def smove(c: Session, source: bytes, destination: bytes, member: bytes) -> Reply:
    c.db.probe(source), c.db.probe(destination)  # Either key expires, whatever the other holds.
    if (giver := c.db.fetch(source, Set)) is None:
        return 0
    if (taker := c.db.fetch(destination, Set) or Set()) is giver or member not in giver:
        return member in giver
    is_added = taker.add(member)
    srem(c, source, member)
    if is_added:
        c.db.changed(destination, taker)
    return 1


@command("scard")
def scard(c: Session, key: bytes) -> Reply:
    return len(_read(c, key))


@command("sismember")
def sismember(c: Session, key: bytes, member: bytes) -> Reply:
    return member in _read(c, key)


@command("smismember")
def smismember(c: Session, key: bytes, *asked: bytes) -> Reply:
    held = _read(c, key)
    return [member in held for member in asked]


@command("smembers")
def smembers(c: Session, key: bytes) -> Reply:
    return Members(_read(c, key).in_order())


@command("srandmember")
def srandmember(c: Session, key: bytes, *count: bytes) -> Reply:
    if len(count) > 1:
        raise syntax_error()
    wanted = bounded(count[0], -INT64_MAX) if count else 1
    chosen = members.sample(_read(c, key), wanted, c.engine.chance)
    return chosen if count else next(iter(chosen), None)


@command("spop")
def spop(c: Session, key: bytes, *count: bytes) -> Reply:
    if len(count) > 1:
        raise syntax_error()
    wanted = not_negative(count[0]) if count else 1
    value = c.db.fetch(key, Set) or Set()
    chosen = members.sample(value, wanted, c.engine.chance)
    if count and chosen and len(chosen) == len(value):
        c.db.remove(key)
        c.shared.changes += len(chosen) - 1
        c.log_as(b"DEL", key)
    elif chosen:
        srem(c, key, *chosen)
        for start in range(0, len(chosen), _MEMBERS_A_LOGGED_COMMAND):
            c.log_as(b"SREM", key, *chosen[start : start + _MEMBERS_A_LOGGED_COMMAND])
    return Members(chosen) if count else next(iter(chosen), None)


@command("sscan")
def sscan(c: Session, key: bytes, position: bytes, *arguments: bytes) -> Reply:
    cursor = scan_cursor(position)
    if (value := c.db.read(key, Set)) is None:
        return FINISHED_SCAN
    options = scan_options(arguments, "sscan")
    cursor, found = value.scan(cursor, options.count)
    return b"%d" % cursor, options.chosen(found)


def _intersection(sets: list[Set]) -> Iterator[bytes]:
    smallest, *others = sorted(sets, key=len)
    found: Iterator[bytes] = iter(smallest.in_order())
    for other in dict.fromkeys(others):
        found = iter([member for member in found if member in other])
    return found


def _union(sets: list[Set]) -> Iterable[bytes]:
    return chain.from_iterable(each.in_order() for each in dict.fromkeys(sets))


def _difference(sets: list[Set]) -> Iterable[bytes]:
    kept = dict.fromkeys(sets[0].in_order())
    for other in sets[1:]:
        for member in list(kept if len(kept) <= len(other) else other):
            if member in other:
                kept.pop(member, None)
    return kept


def _combined(c: Session, operation: _Operation, keys: Sequence[bytes]) -> Set:
    return Set.from_value(operation([_read(c, key) for key in keys]))


def _register(name: str, operation: _Operation) -> None:
    @command(name)
    def show(c: Session, *keys: bytes) -> Reply:
        return Members(_combined(c, operation, keys).in_order())

    @command(f"{name}store")
    def store(c: Session, destination: bytes, *keys: bytes) -> Reply:
        result = _combined(c, operation, keys)
        c.db.replace(destination, result)
        return len(result)


_register("sinter", _intersection)
_register("sunion", _union)
_register("sdiff", _difference)


@command("sintercard")
def sintercard(c: Session, number: bytes, *arguments: bytes) -> Reply:
    if (count := bounded(number, 1, complaint="numkeys should be greater than 0")) > len(arguments):
        raise ReplyError("Number of keys can't be greater than number of args")
    limit, options = 0, Options(arguments[count:])
    for word in options:
        if word != b"limit":
            raise syntax_error()
        limit = not_negative(options.operand(), "LIMIT can't be negative")
    sets = [_read(c, key) for key in arguments[:count]]
    found = islice(members.common(sets), limit) if limit else _intersection(sets)
    return sum(1 for _ in found)
