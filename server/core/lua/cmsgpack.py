"""Implements the Lua library `cmsgpack`, except for its unpacking, which is in _unpacking.pyx."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgpack

from server.core.lua.values import Bridge, Budget, ScriptError, Value, entries, type_of

_MAX_NESTING = 16  # A deeper table is packed as nil.


def cmsgpack(bridge: Bridge) -> dict[str, Callable[..., Value]]:
    def pack(*values: Value) -> bytes:
        if not values:
            raise ScriptError("bad argument #0 to 'pack' (MessagePack pack needs input.)")
        packer, budget = msgpack.Packer(unicode_errors="surrogateescape"), bridge.budget()
        return b"".join(piece for value in values for piece in _packed(value, packer, budget, 0))

    return {"pack": pack}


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
