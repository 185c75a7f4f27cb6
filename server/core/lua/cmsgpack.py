"""Implements the Lua library `cmsgpack`."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import msgpack

from server.core.lua.values import Bridge, Budget, ScriptError, Value, entries, number_of, string_of, type_of

_MAX_NESTING = 16  # A deeper table is packed as nil.


def cmsgpack(bridge: Bridge) -> dict[str, Callable[..., Value]]:
    def pack(*values: Value) -> bytes:
        if not values:
            raise ScriptError("bad argument #0 to 'pack' (MessagePack pack needs input.)")
        packer, budget = msgpack.Packer(unicode_errors="surrogateescape"), bridge.budget()
        return b"".join(piece for value in values for piece in _packed(value, packer, budget, 0))

    def unpack(data: Value) -> tuple[Value, ...]:
        return _unpacked(string_of(data, 1, "unpack"), None, bridge)[1:]

    def unpack_limit(data: Value, limit: Value, offset: Value = 0) -> tuple[Value, ...]:
        data, start = string_of(data, 1, "unpack"), int(number_of(offset, 3, "unpack"))
        if not 0 <= start <= len(data) or (count := int(number_of(limit, 2, "unpack"))) < 0:
            raise ScriptError(f"Invalid request to unpack with offset of {start}.")
        used, *values = _unpacked(data[start:], count, bridge)
        return -1 if start + used == len(data) else start + used, *values

    def unpack_one(data: Value, offset: Value = 0) -> tuple[Value, ...]:
        return unpack_limit(data, 1, offset)

    return {each.__name__: each for each in (pack, unpack, unpack_one, unpack_limit)}


def _packed(value: Value, packer: msgpack.Packer, budget: Budget, depth: int) -> Iterator[bytes]:
    budget.spend(value)
    kind = type_of(value)
    if kind == "table" and depth < _MAX_NESTING:
        items = entries(value)
        is_array = all(type(key) is int and 0 < key <= len(items) for key in items)
        yield (packer.pack_array_header if is_array else packer.pack_map_header)(len(items))
        for key in sorted(items) if is_array else items:
            for each in [items[key]] if is_array else (key, items[key]):
                yield from _packed(each, packer, budget, depth + 1)
    elif kind == "string":
        yield packer.pack(value.decode(errors="surrogateescape"))
    elif type(value) is float and _is_single(value):
        yield b"\xca" + struct.pack(">f", value)
    else:
        yield packer.pack(value if kind in ("number", "boolean") else None)


def _is_single(number: float) -> bool:
    with suppress(OverflowError):
        return bool(struct.unpack("f", struct.pack("f", number))[0] == number)
    return False


def _unpacked(data: bytes, count: int | None, bridge: Bridge) -> tuple[Value, ...]:
    """Returns the number of bytes used, followed by the values."""

    def plain(value: Value) -> Value:
        budget.spend(value)
        if isinstance(value, msgpack.ExtType | msgpack.Timestamp):
            raise ValueError(value)
        return float(value) if type(value) is int else value

    def mapping(pairs: Iterator[tuple[Value, Value]]) -> Value:
        if None in (items := {plain(key): plain(value) for key, value in pairs}) or any(
            k != k for k in items
        ):
            raise ScriptError("table index is nil or NaN")
        return bridge.table(items)

    budget, used, values = bridge.budget(), 0, []
    unpacker = msgpack.Unpacker(
        raw=True,
        strict_map_key=False,
        max_buffer_size=len(data) + 1,
        list_hook=lambda items: bridge.table([*map(plain, items)]),
        object_pairs_hook=mapping,
    )
    unpacker.feed(data)
    try:
        for value in islice(unpacker, count):
            values.append(plain(value))
            used = unpacker.tell()
    except ValueError:
        raise ScriptError("Bad data format in input.") from None
    if used < len(data) and len(values) != count:
        raise ScriptError("Missing bytes in input.")
    return used, *values
