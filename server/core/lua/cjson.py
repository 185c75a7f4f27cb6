"""Implements cjson.encode and cjson.decode."""

import json
import math
from collections.abc import Callable
from typing import Any

from server.core.lua.values import MAX_DEPTH, Bridge, Budget, ScriptError, Value, entries, string_of, type_of

_SPARSE_RATIO, _SPARSE_FROM = 2, 10
_STRINGS = json.JSONEncoder(ensure_ascii=False)


def cjson(bridge: Bridge) -> dict[str, Callable[..., Value]]:
    def encode(value: Value) -> bytes:
        return _encoded(value, bridge.budget(), 0).encode("latin-1")

    def decode(text: Value) -> Value:
        source = string_of(text, 1, "decode").decode(errors="surrogateescape")
        try:
            return _as_lua(json.loads(source, parse_int=float, strict=False), bridge, bridge.budget(), 0)
        except json.JSONDecodeError as error:
            raise ScriptError(
                f"Expected value but found invalid token at character {error.pos + 1}"
            ) from None
        except UnicodeEncodeError:
            raise ScriptError("Expected value but found invalid unicode escape code") from None

    return {"encode": encode, "decode": decode}


def _as_lua(value: Any, bridge: Bridge, budget: Budget, depth: int) -> Value:
    budget.spend(value)
    if depth > MAX_DEPTH:
        raise ScriptError(f"Found too many nested data structures ({depth})")
    if isinstance(value, list):
        return bridge.table([_as_lua(each, bridge, budget, depth + 1) for each in value])
    if isinstance(value, dict):
        names = (name.encode(errors="surrogateescape") for name in value)
        items = (_as_lua(each, bridge, budget, depth + 1) for each in value.values())
        return bridge.table(dict(zip(names, items, strict=True)))
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return bridge.null if value is None else value


def _encoded(value: Value, budget: Budget, depth: int) -> str:
    """Each character of the result stands for one byte."""
    budget.spend(value)
    match type_of(value):
        case "string":
            text = _STRINGS.encode(value.decode("latin-1"))
            return text.replace("/", "\\/").replace("\x7f", "\\u007f")
        case "number" if math.isfinite(value):
            return f"{value:.14g}"
        case "number":
            raise ScriptError("Cannot serialise number: must not be NaN or Inf")
        case "boolean":
            return "true" if value else "false"
        case "nil" | "userdata":
            return "null"
        case "table" if depth < MAX_DEPTH:
            return _encoded_table(entries(value), budget, depth + 1)
        case "table":
            raise ScriptError(f"Cannot serialise, excessive nesting ({depth + 1})")
        case kind:
            raise ScriptError(f"Cannot serialise {kind}: type not supported")


def _encoded_table(items: dict[Value, Value], budget: Budget, depth: int) -> str:
    if items and all(type(key) is int and key > 0 for key in items):
        if (length := max(items)) > max(_SPARSE_RATIO * len(items), _SPARSE_FROM):
            raise ScriptError("Cannot serialise table: excessively sparse array")
        return f"[{','.join([_encoded(items.get(at + 1), budget, depth) for at in range(length)])}]"
    members = []
    for key, item in items.items():
        if type_of(key) not in ("number", "string"):
            raise ScriptError(f"Cannot serialise {type_of(key)}: table key must be a number or string")
        members.append(
            f"{_encoded(string_of(key, 1, 'encode'), budget, depth)}:{_encoded(item, budget, depth)}"
        )
    return f"{{{','.join(members)}}}"
