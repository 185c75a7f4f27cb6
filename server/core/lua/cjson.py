"""Implements cjson.encode and cjson.decode. cjson.lua passes the settings after the value."""

import json
import math
from collections.abc import Callable, Iterator
from json.encoder import encode_basestring
from typing import Any, NamedTuple

from server.core.lua.json_parser import parse
from server.core.lua.values import Bridge, Budget, ScriptError, Value, entries, string_of, type_of

_DEEPEST = 8000  # Whatever the settings say, Redis runs out of Lua's stack by then.
_DEEPEST_RECURSION = 100
_DECODER = json.JSONDecoder(parse_int=float, strict=False)


class _Style(NamedTuple):
    max_depth: int
    precision: int
    invalid_numbers: bool | bytes  # This can be "null".
    converts_sparse: bool
    sparse_ratio: int
    sparse_from: int


_USUAL_STYLE = _Style(1000, 14, False, False, 2, 10)


def cjson(bridge: Bridge) -> dict[str, Callable[..., Value]]:
    def encode(value: Value, *settings: Any) -> bytes:
        style = _Style._make(settings) if settings else _USUAL_STYLE
        return _encoded(value, style, bridge.budget()).encode("latin-1")

    def decode(given: Value, max_depth: int, takes_invalid_numbers: bool) -> Value:
        text = string_of(given, 1, "decode")
        # Python's parser is faster, and agrees with cjson on whatever else it accepts.
        if takes_invalid_numbers and not (b"\0" in text or b"\\ud" in text or b"\\uD" in text):
            try:
                parsed = _DECODER.decode(text.decode(errors="surrogateescape"))
                return _as_lua(parsed, bridge, bridge.budget(), min(max_depth, _DEEPEST_RECURSION))
            except (ValueError, RecursionError):
                pass
        return parse(text, bridge, min(max_depth, _DEEPEST), takes_invalid_numbers)

    return {"encode": encode, "decode": decode}


def _as_lua(value: Any, bridge: Bridge, budget: Budget, levels_left: int) -> Value:
    budget.spend(value)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if not isinstance(value, (list, dict)):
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
    if (text := _scalar(root, style, budget)) is not None:
        return text
    pieces: list[str] = []
    open_tables = [_write_table(root, style, budget, pieces)]
    while open_tables:
        if (inner := next(open_tables[-1], None)) is None:
            open_tables.pop()
        elif len(open_tables) >= min(style.max_depth, _DEEPEST):
            raise ScriptError(f"Cannot serialise, excessive nesting ({len(open_tables) + 1})")
        else:
            open_tables.append(_write_table(inner, style, budget, pieces))
    return "".join(pieces)


def _scalar(value: Value, style: _Style, budget: Budget) -> str | None:
    """Returns None for a table."""
    budget.spend(value)
    if (kind := type(value)) is bytes:
        return encode_basestring(value.decode("latin-1")).replace("/", "\\/").replace("\x7f", "\\u007f")
    if kind is bool:
        return "true" if value else "false"
    if kind is int or kind is float:
        if math.isfinite(value) or style.invalid_numbers is True:
            return "%.*g" % (style.precision, value)  # noqa: UP031
        if not style.invalid_numbers:
            raise ScriptError("Cannot serialise number: must not be NaN or Inf")
    elif (name := type_of(value)) == "table":
        return None
    elif name not in ("nil", "userdata"):
        raise ScriptError(f"Cannot serialise {name}: type not supported")
    return "null"


def _write_table(table: Value, style: _Style, budget: Budget, pieces: list[str]) -> Iterator[Value]:
    """Adds the table to `pieces`, but yields each table inside it, for the caller to add."""
    length = _array_length(items := entries(table), style)
    pieces.append("[" if length else "{")
    for at, key in enumerate(range(1, length + 1) if length else items):
        if at:
            pieces.append(",")
        if not length:
            if (kind := type(key)) not in (bytes, int, float):
                raise ScriptError(f"Cannot serialise {type_of(key)}: table key must be a number or string")
            name = _scalar(key, style, budget)
            pieces.append(f"{name}:" if kind is bytes else f'"{name}":')
        if (text := _scalar(item := items.get(key), style, budget)) is None:
            yield item
        else:
            pieces.append(text)
    pieces.append("]" if length else "}")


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
