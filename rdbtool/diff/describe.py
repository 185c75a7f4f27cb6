"""Formats differences as JSON and as text."""

import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from rdbkit.text import counted, printable, quoted, to_text
from rdbkit.values import Opaque, StreamId
from rdbtool.common.units import moment_text
from rdbtool.diff.changes import EXCERPT_BYTES, Change
from rdbtool.diff.compare import Difference
from rdbtool.diff.facets import DEADLINES

SIGNS = {"added": "+", "removed": "-", "changed": "~"}

_SHOWN_FIELDS = 20  # This limits the fields of a stream entry.
_NAME_FIELDS = {"function": "library", "module_aux": "module"}
_LARGEST_EXACT_INTEGER = 1 << 53


def difference_json(difference: Difference) -> dict[str, object]:
    document: dict[str, object] = {"change": difference.change}
    if difference.db is not None:
        document["db"] = difference.db
    document |= {_NAME_FIELDS.get(difference.type, "key"): to_text(difference.name), "type": difference.type}
    if (changes := difference.changes) is not None:
        document["kinds"] = sorted(changes.kinds)
        document["details"] = [change_json(change) for change in changes.shown]
        document["more"] = changes.count - len(changes.shown)
    return document


def difference_lines(difference: Difference) -> Iterator[tuple[str, str]]:
    """Yields each line with its kind of change, which decides its colour."""
    change, kind, db, name, changes, _ = difference
    what = f"{_NAME_FIELDS[kind]} {quoted(name)}" if db is None else f"db {db} {quoted(name, 400)}"
    yield change, f"{SIGNS[change]} {what} ({kind})"
    if changes is not None:
        yield from change_lines(changes.shown, changes.count - len(changes.shown))


def change_lines(shown: list[Change], more: int) -> Iterator[tuple[str, str]]:
    for each in shown:
        yield _word(each), f"    {SIGNS[_word(each)]} {_change_text(each)}"
    if more:
        yield "", f"      and {counted(more, 'more change')}"


def _word(change: Change) -> str:
    return "added" if change.a is None else "removed" if change.b is None else "changed"


def change_json(change: Change) -> dict[str, object]:
    kind, *place = change.name
    document = {
        "change": _word(change),
        "kind": kind,
        "at": [to_text(each) if isinstance(each, bytes) else _json(each) for each in place],
        "a": _json(change.a),
        "b": _json(change.b),
    }
    return document | {"truncated": True} if _is_long(change.a) or _is_long(change.b) else document


def _is_long(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) > _SHOWN_FIELDS or any(_is_long(item) for pair in value for item in pair)
    return isinstance(value, bytes) and len(value) > EXCERPT_BYTES


def _json(value: Any) -> Any:
    match value:
        case bytes():
            end = EXCERPT_BYTES
            # The cut must not split a UTF-8 character.
            while EXCERPT_BYTES - 3 < end < len(value) and 0x80 <= value[end] < 0xC0:
                end -= 1
            return to_text(value[:end])
        case StreamId():
            return str(value)
        case Opaque():
            return True
        case Decimal() if value.as_tuple().exponent == 0:
            return _json(int(value))
        case Decimal():  # A number that a double cannot hold stays text.
            return float(value) if Decimal(repr(float(value))) == value else str(value)
        case float() if not math.isfinite(value):
            return repr(value)
        case int() if abs(value) > _LARGEST_EXACT_INTEGER:
            return str(value)
        case dict():
            return {name: _json(item) for name, item in _shown_members(value)}
        case list() | tuple():
            return [_json(item) for item in value[:_SHOWN_FIELDS]]
    return value


def _shown_members(value: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((name, item) for name, item in value.items() if item is not None and not isinstance(item, Opaque))


def _change_text(change: Change) -> str:
    kind, *place = change.name
    name = printable(place[0]) if kind == "path" else " ".join([kind.replace("_", " "), *map(_text, place)])
    sides = [side for side in (change.a, change.b) if side is not None and side is not True]
    if not sides or isinstance(sides[0], Opaque):
        return name
    show: Any = moment_text if kind in DEADLINES else printable if kind in ("type", "module") else _text
    shown = [*map(show, sides)]
    if isinstance(sides[0], dict) and shown[:1] == shown[1:]:  # They differ only in what is not shown.
        return name
    return f"{name}: {' -> '.join(shown)}"


def _text(value: Any) -> str:
    match value:
        case bytes():
            return quoted(value, EXCERPT_BYTES)
        case dict():
            return (
                "("
                + ", ".join(f"{name.replace('_', ' ')} {_text(item)}" for name, item in _shown_members(value))
                + ")"
            )
        case list():
            pairs = [f"{_text(name)}={_text(item)}" for name, item in value[:_SHOWN_FIELDS]]
            return " ".join(pairs) + (" ..." if len(value) > _SHOWN_FIELDS else "")
        case float():
            return repr(value).removesuffix(".0")
    return str(value)
