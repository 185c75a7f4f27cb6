"""Implements cjson.encode and cjson.decode. cjson.lua passes the settings after the value."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from server.core.lua.json_parser import parse
from server.core.lua.values import Bridge, Budget, ScriptError, Value, entries, string_of, type_of

_DEEPEST = 8000  # Whatever the settings say, Redis runs out of Lua's stack by then.
_DEEPEST_RECURSION = 100
_STRINGS = json.JSONEncoder(ensure_ascii=False)


class _Style(NamedTuple):
    max_depth: int
    precision: int
    invalid_numbers: bool | bytes  # This can be "null".
    converts_sparse: bool
    sparse_ratio: int
    sparse_from: int


def cjson(bridge: Bridge) -> dict[str, Callable[..., Value]]:
    def encode(value: Value, *settings: Any) -> bytes:
        return _encoded(value, _Style(*settings), bridge.budget()).encode("latin-1")

    def decode(given: Value, max_depth: int, takes_invalid_numbers: bool) -> Value:
        text = string_of(given, 1, "decode")
        # Python's parser is faster, and agrees with cjson on whatever else it accepts.
        if takes_invalid_numbers and not (b"\0" in text or b"\\ud" in text or b"\\uD" in text):
            with suppress(ValueError, RecursionError):
                parsed = json.loads(text.decode(errors="surrogateescape"), parse_int=float, strict=False)
                return _as_lua(parsed, bridge, bridge.budget(), min(max_depth, _DEEPEST_RECURSION))
        return parse(text, bridge, min(max_depth, _DEEPEST), takes_invalid_numbers)

    return {"encode": encode, "decode": decode}


def _as_lua(value: Any, bridge: Bridge, budget: Budget, levels_left: int) -> Value:
    budget.spend(value)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if not isinstance(value, list | dict):
        return bridge.null if value is None else value
    if not levels_left:
        raise RecursionError
    if isinstance(value, list):
        return bridge.table([_as_lua(each, bridge, budget, levels_left - 1) for each in value])
    names = (name.encode(errors="surrogateescape") for name in value)
    items = (_as_lua(each, bridge, budget, levels_left - 1) for each in value.values())
    return bridge.table(dict(zip(names, items, strict=True)))


def _encoded(root: Value, style: _Style, budget: Budget) -> str:
    """Each character of the result stands for one byte."""
    pieces: list[str] = []
    open_tables = [iter([root])]
    while open_tables:
        for value in open_tables[-1]:
            budget.spend(value)
            if (kind := type_of(value)) != "table":
                pieces.append(_scalar(value, kind, style))
            elif len(open_tables) > min(style.max_depth, _DEEPEST):
                raise ScriptError(f"Cannot serialise, excessive nesting ({len(open_tables)})")
            else:
                open_tables.append(_items(entries(value), style, budget, pieces))
                break
        else:
            open_tables.pop()
    return "".join(pieces)


def _scalar(value: Value, kind: str, style: _Style) -> str:
    match kind:
        case "string":
            return _STRINGS.encode(value.decode("latin-1")).replace("/", "\\/").replace("\x7f", "\\u007f")
        case "number" if math.isfinite(value) or style.invalid_numbers is True:
            return f"{value:.{style.precision}g}"
        case "number" if not style.invalid_numbers:
            raise ScriptError("Cannot serialise number: must not be NaN or Inf")
        case "boolean":
            return "true" if value else "false"
        case "nil" | "userdata" | "number":
            return "null"
    raise ScriptError(f"Cannot serialise {kind}: type not supported")


def _items(table: dict[Value, Value], style: _Style, budget: Budget, pieces: list[str]) -> Iterator[Value]:
    """Yields the table's values, and adds what stands around them to `pieces`."""
    if length := _array_length(table, style):
        for at in range(length):
            pieces.append("," if at else "[")
            yield table.get(at + 1)
        pieces.append("]")
        return
    pieces.append("{")
    for at, (key, item) in enumerate(table.items()):
        if (kind := type_of(key)) not in ("number", "string"):
            raise ScriptError(f"Cannot serialise {kind}: table key must be a number or string")
        budget.spend(key)
        name = _scalar(key, kind, style)
        pieces += "," if at else "", name if kind == "string" else f'"{name}"', ":"
        yield item
    pieces.append("}")


def _array_length(table: dict[Value, Value], style: _Style) -> int:
    """Returns 0 for a table that becomes an object."""
    if not (table and all(type(key) is int and key > 0 for key in table)):
        return 0
    length: int = max(table)
    if not style.sparse_ratio or length <= max(style.sparse_ratio * len(table), style.sparse_from):
        return length
    if not style.converts_sparse:
        raise ScriptError("Cannot serialise table: excessively sparse array")
    return 0
