"""Reads the `decoded` of a line. An edit is applied to a JSON document, and refused elsewhere.

jq and most JSON libraries pass numbers through a double, and may sort members. Neither counts as an edit.
"""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeVar

from rdbkit.errors import Error, Unsupported
from rdbkit.io.inputs import Chunks
from rdbkit.jsonl.members import Malformed, Members, parse_json
from rdbkit.jsonl.records import module_value
from rdbkit.jsonl.shapes import decoded_text
from rdbkit.kernels._buffer import Spilled, chunks_of
from rdbkit.rdb.modules._json_text import json_scalar, measure_json
from rdbkit.rdb.modules.faults import Unfamiliar
from rdbkit.rdb.modules.registry import kind_of
from rdbkit.values import ModuleAux, ModuleValue

Data = TypeVar("Data", ModuleValue, ModuleAux)

_DEEPEST_ON_SERVERS = 128
_LONGEST_ENDING = 8
_ABSENT = object()


class _Number(str):
    """Holds a number as it was spelled."""


_parse = json.JSONDecoder(parse_int=_Number, parse_float=_Number).decode


def is_as_dumped(head: bytes, rest: bytes | Spilled) -> bool:
    """Says whether a key's `decoded` is untouched, without parsing it, since it can be huge.

    `head` is the line before that member, and `rest` is the line from the member's value on.
    """
    try:
        expected = decoded_text(
            Members(parse_json(head.decode("utf-8-sig") + "}")).take("value", module_value)
        )
    except (ValueError, Error):  # Reading the whole line finds the fault again, and says where it is.
        return False
    if expected is None or not 0 < len(rest) - len(expected) <= _LONGEST_ENDING:
        return False
    given = io.BufferedReader(Chunks(iter(chunks_of(rest))))
    is_same = all(given.read(len(chunk)) == chunk for chunk in chunks_of(expected))
    return is_same and given.read(_LONGEST_ENDING).strip() == b"}"


def with_decoded(data: Data, line: str) -> Data:
    """Returns the data that a line with a `decoded` stands for. A new document needs no `data`."""
    old, new = _ABSENT, _parse(line)["decoded"]
    if data.data:
        if (text := decoded_text(data)) is None:
            cause = f'this rdbkit cannot check "decoded" for version {data.version} of {data.module}'
            raise Unsupported(cause, hint='Upgrade rdbkit, or remove "decoded" if it was not edited.')
        old = _parse(b"".join(chunks_of(text)).decode())
        if _is_unedited(old, new):
            return data
    if isinstance(data, ModuleValue) and kind_of(data.module) == "json":
        return _edited_document(old, new)
    raise Malformed(
        '"decoded" is not what "data" holds, and only a JSON document can be edited there, not '
        f'{data.module}; remove "decoded" to keep "data" as it is'
    )


def require_unedited_view(kind: str, line: str) -> None:
    """An edit of a view cannot be written back, and a user who removed something must not think it gone."""
    from rdbkit.content.view import Viewer
    from rdbkit.jsonl.views import view_text

    members = _parse(line)
    try:
        expected = view_text(kind, members["value"], Viewer())
    except (LookupError, TypeError, AttributeError):  # The value has a shape that no dump writes.
        expected = None
    if expected is None or not _is_unedited(_parse(expected.decode()), members["decoded"]):
        raise Malformed(
            '"decoded" is not what "value" holds, and is only a view; edit "value", and remove it'
        )


def _is_unedited(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    if isinstance(old, dict):
        return old.keys() == new.keys() and all(_is_unedited(item, new[name]) for name, item in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(_is_unedited, old, new))
    return bool(old == new or (isinstance(old, _Number) and _is_respelled(old, new)))


def _is_respelled(old: str, new: str) -> bool:
    """No tool turns 1 into 1.0, so that is an edit."""
    if new == f"{old}.0" or (rounded := float(old)) != float(new):
        return False
    return Decimal(new) in (Decimal(rounded), *map(Decimal, (old, repr(rounded), f"{rounded:.17g}")))


def _edited_document(old: Any, new: Any) -> ModuleValue:
    from rdbkit.rdb.modules.decoders.json_documents import JsonDocument

    long_numbers: dict[float, set[str]] = defaultdict(set)
    for number in _numbers_in(old):
        if len(number) > 15 and number.lstrip("-").isdigit():
            long_numbers[float(number)].add(number)
    text = _text(old, new, long_numbers)
    try:
        is_too_deep = measure_json(text)[2] > _DEEPEST_ON_SERVERS
    except Unfamiliar:
        is_too_deep = True
    if is_too_deep:
        raise Malformed(f'"decoded" is nested deeper than the {_DEEPEST_ON_SERVERS} levels that servers take')
    return JsonDocument(text).encoded()


def _numbers_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers_in(item)
    elif isinstance(value, _Number):
        yield value


def _text(old: Any, new: Any, long_numbers: dict[float, set[str]], may_have_moved: bool = False) -> bytes:
    """Writes `new`, with the old spelling of each number that a tool only rounded."""
    if isinstance(new, dict):
        olds = old if isinstance(old, dict) else {}
        members = (
            _text(None, name, {}) + b":" + _text(olds.get(name), item, long_numbers, may_have_moved)
            for name, item in new.items()
        )
        return b"{%b}" % b",".join(members)
    if isinstance(new, list):
        earlier = old if isinstance(old, list) and len(old) == len(new) else [None] * len(new)
        edits = [bool(long_numbers) and not _is_unedited(*pair) for pair in zip(earlier, new, strict=True)]
        may_be_sorted = sum(edits) > 1
        return b"[%b]" % b",".join(
            _text(before, item, long_numbers, may_have_moved or (may_be_sorted and is_edited))
            for before, item, is_edited in zip(earlier, new, edits, strict=True)
        )
    if isinstance(new, _Number):
        return _spelling(old, new, long_numbers, may_have_moved).encode()
    if isinstance(new, str | float):
        return json_scalar(new.encode(errors="surrogatepass") if isinstance(new, str) else new)
    return json.dumps(new).encode()


def _spelling(old: Any, new: str, long_numbers: dict[float, set[str]], may_have_moved: bool) -> str:
    """An edit may have moved a long integer, so its exact digits are looked for in the whole document."""
    exact = long_numbers.get(float(new), set())
    if isinstance(old, _Number) and _is_respelled(old, new) and not (may_have_moved and len(exact) > 1):
        return old
    origins = [new] if new in exact else sorted(each for each in exact if _is_respelled(each, new))
    if len(origins) > 1:
        raise Malformed(f'the number {new} in "decoded" was rounded, and could be {" or ".join(origins[:2])}')
    return origins[0] if origins else new
