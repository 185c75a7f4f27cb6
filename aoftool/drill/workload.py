"""Generates the clients' writes, and models their effects. Every write leaves a unique mark in the data."""

import random
from collections.abc import Iterator
from itertools import count
from typing import Any, TypeAlias

from rdbkit.client.connection import Connection, Word
from rdbtool.common.units import now_ms

Command: TypeAlias = tuple[bytes, ...]
Write: TypeAlias = list[Command]  # Several commands form one transaction.
Dataset: TypeAlias = dict[bytes, Any]  # A key's expiry time is a separate entry.

DEADLINE = b" (its expiry time)"

_KEYS_A_TYPE = 3
_TRANSACTION_SHARE = 0.25
_FIRST_DEADLINE_MS = 4_102_444_800_000  # This is in the year 2100.
_DEADLINE_STEP_MS = 1_000_000  # This is far larger than any error in reading a TTL.
_OLD_KEYS = 5000
_READERS: dict[bytes, tuple[Word, ...]] = {
    b"string": ("GET",),
    b"list": ("LRANGE", 0, -1),
    b"set": ("SMEMBERS",),
    b"hash": ("HGETALL",),
    b"zset": ("ZRANGE", 0, -1, "WITHSCORES"),
    b"stream": ("XRANGE", "-", "+"),
}


def old_data(seed: str) -> Dataset:
    """Returns enough data that a snapshot, a rewrite and a start each take some time."""
    chance = random.Random(seed)
    return {b"old:%d" % number: chance.randbytes(100) for number in range(_OLD_KEYS)}


def writes_of(seed: str, prefix: bytes) -> Iterator[Write]:
    chance, marks = random.Random(seed), count(1)

    def adding() -> Command:
        mark, number = b"%d" % next(marks), chance.randrange(_KEYS_A_TYPE)
        value = mark + b":" + chance.randbytes(chance.choice((0, 8, 8, 60, 900)))
        verb, kind, *rest = chance.choice(
            [
                (b"SET", b"string", value),
                (b"APPEND", b"string", value),
                (b"INCRBY", b"counter", mark),
                (b"RPUSH", b"list", value, mark),
                (b"SADD", b"set", value, mark),
                (b"HSET", b"hash", b"f%d" % chance.randrange(200), value),
                (b"ZADD", b"zset", mark, b"m%d" % chance.randrange(200)),
                (b"XADD", b"stream", mark + b"-1", b"field", value),
            ]
        )
        return (verb, b"%b:%b:%d" % (prefix, kind, number), *rest)

    def following(last: Command) -> Command:
        deadline = b"%d" % (_FIRST_DEADLINE_MS + _DEADLINE_STEP_MS * next(marks))
        removal = {b"RPUSH": (b"LPOP", last[1]), b"SADD": (b"SREM", last[1], last[2])}.get(last[0])
        return chance.choice([(b"PEXPIREAT", last[1], deadline), removal or (b"DEL", last[1])])

    while True:
        first = adding()
        yield [first, following(first), adding()] if chance.random() < _TRANSACTION_SHARE else [first]


def apply(command: Command, data: Dataset) -> None:
    """Changes the data as a server would. No command of the workload empties a collection."""
    verb, key, *words = command
    if verb in (b"SET", b"DEL"):
        data.pop(key, None)
        data.pop(key + DEADLINE, None)
    match verb:
        case b"SET" | b"APPEND":
            data[key] = data.get(key, b"") + words[0]
        case b"INCRBY":
            data[key] = b"%d" % (int(data.get(key, 0)) + int(words[0]))
        case b"RPUSH":
            data.setdefault(key, []).extend(words)
        case b"LPOP":
            del data[key][0]
        case b"SADD":
            data.setdefault(key, set()).update(words)
        case b"SREM":
            data[key].remove(words[0])
        case b"HSET":
            data.setdefault(key, {})[words[0]] = words[1]
        case b"ZADD":
            data.setdefault(key, {})[words[1]] = float(words[0])
        case b"XADD":
            data.setdefault(key, []).append([words[0], words[1:]])
        case b"PEXPIREAT":
            data[key + DEADLINE] = (int(words[0]) - _FIRST_DEADLINE_MS) // _DEADLINE_STEP_MS


def held_by(connection: Connection) -> Dataset:
    """Reads the data with ordinary commands, so that the result depends only on the server."""
    keys, data = connection.require("KEYS", "*"), Dataset()
    kinds, lives = (connection.call_all((verb, key) for key in keys) for verb in ("TYPE", "PTTL"))
    readers = (_READERS.get(kind, ("DUMP",)) for kind in kinds)
    values = connection.call_all((verb, key, *rest) for key, (verb, *rest) in zip(keys, readers, strict=True))
    for key, kind, life_ms, value in zip(keys, kinds, lives, values, strict=True):
        if kind in (b"hash", b"zset"):
            value = dict(
                zip(value[::2], map(float, value[1::2]) if kind == b"zset" else value[1::2], strict=True)
            )
        data[key] = set(value) if kind == b"set" else value
        if life_ms >= 0:
            data[key + DEADLINE] = round((now_ms() + life_ms - _FIRST_DEADLINE_MS) / _DEADLINE_STEP_MS)
    return data
