"""Implements the Lua libraries `bit` (on 32-bit integers) and `struct`."""

import math
import operator
import re
import struct
import sys
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Literal, NamedTuple

from server.core.lua.values import Bridge, ScriptError, Value, number_of, string_of

_MASK = 0xFFFFFFFF
_SIZES = {"b": 1, "h": 2, "l": 8, "t": 8, "f": 4, "d": 8, "x": 1, "s": 0}
_WIDEST_INTEGER = 32


def _whole(value: Value, position: int, name: str) -> int:
    return round(number) if math.isfinite(number := number_of(value, position, name)) else 0


def bit() -> dict[str, Callable[..., Value]]:
    def of_words(name: str, operation: Callable[..., int], least: int) -> Callable[..., float]:
        def function(*values: Value) -> float:
            given = (*values, *[None] * (least - len(values)))
            words = (_whole(each, at, name) & _MASK for at, each in enumerate(given, 1))
            return float(((operation(*words) & _MASK) ^ 1 << 31) - (1 << 31))

        return function

    def tohex(value: Value, digits: Value = 8) -> bytes:
        count, text = _whole(digits, 2, "tohex"), b"%08x" % (_whole(value, 1, "tohex") & _MASK)
        return (text.upper() if count < 0 else text)[8 - min(abs(count), 8) :]

    unary: dict[str, Callable[..., int]] = {
        "tobit": lambda word, *_: word,
        "bnot": lambda word, *_: ~word,
        "bswap": lambda word, *_: int.from_bytes(word.to_bytes(4), "little"),
        "band": lambda *words: reduce(operator.and_, words),
        "bor": lambda *words: reduce(operator.or_, words),
        "bxor": lambda *words: reduce(operator.xor, words),
    }
    shifts: dict[str, Callable[..., int]] = {
        "lshift": lambda word, by, *_: word << by % 32,
        "rshift": lambda word, by, *_: word >> by % 32,
        "arshift": lambda word, by, *_: (word ^ 1 << 31) - (1 << 31) >> by % 32,
        "rol": lambda word, by, *_: word << by % 32 | word >> 32 - by % 32,
        "ror": lambda word, by, *_: word >> by % 32 | word << 32 - by % 32,
    }
    functions = {
        name: of_words(name, each, 2 if name in shifts else 1) for name, each in (unary | shifts).items()
    }
    return {**functions, "tohex": tohex}


class _Field(NamedTuple):
    option: str
    size: int
    order: Literal["little", "big"]
    alignment: int

    def padding(self, offset: int) -> int:
        return -offset % min(self.size, self.alignment) if self.size and self.option != "c" else 0


def _fields(layout: Value) -> Iterator[_Field]:
    order, alignment = sys.byteorder, 1
    for word, digits in re.findall(
        r"(?s)([iIc!](?=\d)|\S)((?<=[iIc!])\d{1,9})?", string_of(layout, 1, "pack").decode("latin-1")
    ):
        if word in "<>=":
            order = "big" if word == ">" else "little" if word == "<" else sys.byteorder
        elif word == "!":
            if (alignment := int(digits or 8)).bit_count() != 1:
                raise ScriptError(f"alignment {alignment} is not a power of 2")
        elif word in "iI" and not 0 < int(digits or 4) <= _WIDEST_INTEGER:
            raise ScriptError(f"integral size {digits} is larger than limit of {_WIDEST_INTEGER}")
        elif word in "bBhHlLTiIfdxsc":
            yield _Field(
                word, _SIZES.get(word.lower(), int(digits or (1 if word == "c" else 4))), order, alignment
            )
        else:
            raise ScriptError(f"bad argument #1 to 'pack' (invalid format option '{word}')")


def structs(bridge: Bridge) -> dict[str, Callable[..., Value]]:
    def pack(layout: Value, *values: Value) -> bytes:
        out, position, budget = bytearray(), 1, bridge.budget()
        for field in _fields(layout):
            if field.option != "x":
                position += 1
            value = values[position - 2] if 2 <= position <= len(values) + 1 else None
            budget.spend(piece := _packed(field, value, position))
            out += bytes(field.padding(len(out))) + piece
        return bytes(out)

    def unpack(layout: Value, given: Value, start: Value = 1) -> tuple[Value, ...]:
        data, values = string_of(given, 2, "unpack"), list[Value]()
        if (offset := _whole(start, 3, "unpack") - 1) < 0:
            raise ScriptError("bad argument #3 to 'unpack' (offset must be 1 or greater)")
        for field in _fields(layout):
            offset, size = offset + field.padding(offset), field.size
            if field.option == "c" and not size:
                if not values or type(values[-1]) is not float:
                    raise ScriptError("format 'c0' needs a previous size")
                size = _whole(values.pop(), 2, "unpack")
            if field.option == "s" and (size := data.find(b"\0", offset) + 1 - offset) <= 0:
                raise ScriptError("unfinished string in data")
            if not 0 <= size <= len(data) - offset:
                raise ScriptError("bad argument #2 to 'unpack' (data string too short)")
            if field.option != "x":
                values.append(_unpacked(field, data[offset : offset + size]))
            offset += size
        return *values, float(offset + 1)

    def size(layout: Value) -> float:
        total = 0
        for field in _fields(layout):
            if not field.size:
                raise ScriptError("bad argument #1 to 'size' (options 's' and 'c0' have no fixed size)")
            total += field.padding(total) + field.size
        return float(total)

    return {"pack": pack, "unpack": unpack, "size": size}


def _float_layout(field: _Field) -> str:
    return (">" if field.order == "big" else "<") + field.option


def _packed(field: _Field, value: Value, position: int) -> bytes:
    if field.option == "x":
        return b"\0"
    if field.option in "fd":
        return struct.pack(_float_layout(field), number_of(value, position, "pack"))
    if field.option not in "cs":
        number = number_of(value, position, "pack")
        return (int(number) % (1 << 64) % (1 << 8 * field.size)).to_bytes(field.size, field.order)
    if len(text := string_of(value, position, "pack")) < field.size:
        raise ScriptError(f"bad argument #{position} to 'pack' (string too short)")
    return text + b"\0" if field.option == "s" else text[: field.size or None]


def _unpacked(field: _Field, data: bytes) -> Value:
    if field.option in "cs":
        return data[:-1] if field.option == "s" else data
    if field.option in "fd":
        return struct.unpack(_float_layout(field), data)[0]
    return float(int.from_bytes(data, field.order, signed=field.option.islower()))
