"""Lists the texts in the values that the walk does not take apart."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from rdbkit.content.layers import Gap, Obstacle
from rdbkit.rdb.modules.registry import read_parts
from rdbkit.rdb.read._packed import Packed, module_fields
from rdbkit.values import ModuleValue


def opaque_texts(packed: Packed) -> Iterator[bytes | Gap]:
    """A module's counters, bitmaps and vectors are left out, since they would match by chance."""
    if packed.encoding.type != "module":
        yield Gap(Obstacle.UNSUPPORTED, f"rdbkit cannot search a value of type {packed.encoding.type}")
    elif (parts := read_parts(packed.module_reader(False))) is not None:
        for part in parts:
            yield from _texts_in(part)
    else:
        value = packed.decode()
        assert isinstance(value, ModuleValue)
        yield from string_fields(value.data)
        yield Gap(Obstacle.UNSUPPORTED, f"rdbkit cannot decode this data of module {value.module}")


def string_fields(data: bytes) -> list[bytes]:
    return [each for each in module_fields(data) if isinstance(each, bytes)]


def _texts_in(item: Any) -> Iterator[bytes]:
    if isinstance(item, bytes):
        yield item
    elif isinstance(item, dict | list | tuple):
        for each in item.items() if isinstance(item, dict) else item:
            yield from _texts_in(each)
    elif is_dataclass(item):
        yield from _texts_in([getattr(item, each.name) for each in fields(item) if each.repr])
