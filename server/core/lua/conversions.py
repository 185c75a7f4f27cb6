"""Converts between replies and Lua values, by Redis's rules."""

import math
from itertools import chain

from rdbkit.kernels._doubles import score_text
from server.core.lua.values import MAX_DEPTH, Bridge, Budget, ScriptError, Value, entries, type_of
from server.core.replies import (
    BigNumber,
    DoubleText,
    Members,
    NullArray,
    Pairs,
    Reply,
    ReplyError,
    Status,
    Truth,
    Verbatim,
)

_LOWEST = -(1 << 63)


def as_lua(reply: Reply, bridge: Bridge, *, resp3: bool) -> Value:
    def converted(each: Reply) -> Value:
        return each if type(each) is bytes else as_lua(each, bridge, resp3=resp3)

    kind = type(reply)
    if kind is bytes:
        return reply
    if kind is int or kind is bool:
        return float(reply)
    if reply is None or kind is NullArray:
        return None if resp3 else False
    if kind is Status or kind is ReplyError:
        return bridge.table({b"ok": bytes(reply)} if kind is Status else {b"err": reply.line})
    if kind is float or kind is DoubleText:
        return (
            bridge.table({b"double": float(reply)})
            if resp3
            else score_text(reply)
            if kind is float
            else bytes(reply)
        )
    if kind is Verbatim and resp3:
        return bridge.table({b"verbatim_string": bridge.table({b"string": bytes(reply), b"format": b"txt"})})
    if kind is BigNumber and resp3:
        return bridge.table({b"big_number": bytes(reply)})
    if isinstance(reply, bytes | str):
        return reply.encode() if isinstance(reply, str) else bytes(reply)
    if kind is dict and resp3:
        return bridge.table(
            {b"map": bridge.table({converted(name): converted(v) for name, v in reply.items()})}
        )
    if kind is Members and resp3:
        return bridge.table({b"set": bridge.table(dict.fromkeys(map(converted, reply), True))})
    if kind is dict or (kind is Pairs and not resp3):
        reply = chain.from_iterable(reply.items() if kind is dict else reply)
    return bridge.table([*map(converted, reply)])


def as_reply(value: Value, budget: Budget, *, resp3: bool, depth: int = 0) -> Reply:
    """`resp3` is the script's own choice, and only changes what booleans become."""

    def converted(each: Value) -> Reply:
        return as_reply(each, budget, resp3=resp3, depth=depth + 1)

    budget.spend(value)
    match type_of(value):
        case "string":
            return value
        case "number":
            return int(value) if math.isfinite(value) and _LOWEST <= value < -_LOWEST else _LOWEST
        case "boolean":
            return Truth(value) if resp3 else 1 if value else None
        case "table" if depth >= MAX_DEPTH:
            raise ScriptError("reached lua stack limit")
        case "table":
            items = entries(value)
        case _:
            return None
    if type(text := items.get(b"err")) is bytes:
        return ReplyError.of_line(text)
    for name, kind in ((b"ok", Status), (b"big_number", BigNumber)):
        if type(text := items.get(name)) is bytes:
            return kind(text)
    if type_of(items.get(b"double")) == "number":
        return float(items[b"double"])
    inner = {
        name: entries(items[name])
        for name in (b"verbatim_string", b"map", b"set")
        if type_of(items.get(name)) == "table"
    }
    if type(text := inner.get(b"verbatim_string", {}).get(b"string")) is bytes:
        return Verbatim(text)
    if b"map" in inner:
        return {_hashable(converted(name)): converted(item) for name, item in inner[b"map"].items()}
    if b"set" in inner:
        return Members(map(converted, inner[b"set"]))
    replies: list[Reply] = []
    while (item := items.get(len(replies) + 1)) is not None:
        replies.append(converted(item))
    return replies


def as_argument(value: Value) -> bytes | None:
    if type(value) is bytes:
        return value
    return b"%d" % value if type(value) is int else score_text(value) if type(value) is float else None


def _hashable(reply: Reply) -> Reply:
    if isinstance(reply, list | dict):
        raise ScriptError("a table cannot be the key of a map")
    return reply
