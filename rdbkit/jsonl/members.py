"""Converts parsed JSON to typed values, with errors that say where in the line a value is wrong."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, TypeVar

from rdbkit.text import from_text
from rdbkit.values import StreamId

Result = TypeVar("Result")
Convert = Callable[[Any], Result]

_REQUIRED: Any = object()
_CONTAINERS: dict[type, str] = {dict: "an object", list: "an array"}
_NUMBER = re.compile(r"-?\d{1,30}(\.\d{1,30})?([eE][-+]?\d{1,2})?", re.ASCII)


class Malformed(ValueError):
    """`place` is a jq path."""

    place = ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((repeated, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise Malformed(f"an object has {json.dumps(repeated[:100])} twice")
    return members


# Numbers stay as they were typed: `-0` keeps its sign, and `5` can stand for the string "5".
parse_json = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_int=str, parse_float=str, parse_constant=str
).decode


def _wrong(value: Any, wanted: str) -> Malformed:
    found = _CONTAINERS.get(type(value)) or json.dumps(value)[:60]
    return Malformed(f"expected {wanted}, found {found}")


def _within(step: str | int, convert: Convert[Result], value: Any) -> Result:
    try:
        return convert(value)
    except Malformed as error:
        plain = isinstance(step, str) and step.isidentifier()
        error.place = (f".{step}" if plain else f"[{json.dumps(step)[:60]}]") + error.place
        raise


class Members:
    """Wraps an object whose members must all be used, since a misspelt member would lose data silently."""

    def __init__(self, value: Any) -> None:
        if not isinstance(value, dict):
            raise _wrong(value, "an object")
        self._members = value

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def take(self, name: str, convert: Convert[Result], default: Any = _REQUIRED) -> Result:
        value = self._members.pop(name, None)
        if value is not None:
            return _within(name, convert, value)
        if default is _REQUIRED:
            raise Malformed(f'"{name}" is missing')
        result: Result = default
        return result

    def done(self, result: Result, *read_elsewhere: str) -> Result:
        for name in self._members:
            if name not in read_elsewhere:
                raise Malformed(f"{json.dumps(name[:60])} is not a field of this kind of object")
        return result


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "a string")
    return value


def data(value: Any) -> bytes:
    if not isinstance(value, str):
        raise _wrong(value, "a string")
    try:
        return from_text(value)
    except ValueError as error:
        raise Malformed(f"the string is neither valid text nor valid Base64 ({error})") from None


def whole(lowest: int, highest: int) -> Convert[int]:
    def convert(value: Any) -> int:
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            number = int(value) if value.isdigit() else Decimal(value)
            if lowest <= number <= highest and number == int(number):
                return int(number)
        raise _wrong(value, f"a whole number from {lowest} to {highest}")

    return convert


counter = whole(0, (1 << 64) - 1)
moment = whole(-(1 << 63), (1 << 63) - 1)


def score(value: Any) -> float:
    try:
        number = float(text(value))
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise _wrong(value, 'a number, "inf" or "-inf"')
    return number


def stream_id(value: Any) -> StreamId:
    found = re.fullmatch(r"(\d{1,20})(?:-(\d{1,20}))?", value, re.ASCII) if isinstance(value, str) else None
    if found is None or max(id := StreamId(int(found[1]), int(found[2] or 0))) >> 64:
        raise _wrong(value, 'a stream id such as "1700000000000-0"')
    return id


def array_of(convert: Convert[Result]) -> Convert[list[Result]]:
    def convert_array(value: Any) -> list[Result]:
        if not isinstance(value, list):
            raise _wrong(value, "an array")
        return [_within(index, convert, item) for index, item in enumerate(value)]

    return convert_array


Name = TypeVar("Name")


def object_of(convert_name: Convert[Name], convert: Convert[Result]) -> Convert[dict[Name, Result]]:
    def pairs(value: dict[str, Any]) -> Iterator[tuple[Name, Result]]:
        for name, item in value.items():
            yield _within(name, convert_name, name), _within(name, convert, item)

    def convert_object(value: Any) -> dict[Name, Result]:
        if not isinstance(value, dict):
            raise _wrong(value, "an object")
        converted = dict(pairs(value))
        if len(converted) < len(value):
            raise Malformed("two names are different spellings of the same one")
        return converted

    return convert_object


def pair_of(first: Convert[Name], second: Convert[Result]) -> Convert[tuple[Name, Result]]:
    def convert_pair(value: Any) -> tuple[Name, Result]:
        if not isinstance(value, list) or len(value) != 2:
            raise _wrong(value, "an array of two")
        return _within(0, first, value[0]), _within(1, second, value[1])

    return convert_pair
