"""Finds the decoder for a module's data. Each file in decoders/ lists its own in `DECODERS`."""

import importlib
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.modules._fields import Fields
from rdbkit.rdb.modules.faults import Unfamiliar
from rdbkit.values import ModuleAux, ModuleValue

if TYPE_CHECKING:
    from rdbkit.rdb.modules.decoded import Decoded, Decoder


@cache
def decoders() -> dict[str, "Decoder"]:
    """The decoders are imported only when a file has module data."""
    import pkgutil

    package = importlib.import_module("rdbkit.rdb.modules.decoders")
    names = (f"{package.__name__}.{each.name}" for each in pkgutil.iter_modules(package.__path__))
    return {each.module: each for name in names for each in importlib.import_module(name).DECODERS}


def kind_of(module: str) -> str:
    """Returns a word such as `json`, or the module's own name if it has no decoder."""
    return decoders()[module].kind if module in decoders() else module


def read_parts(fields: Fields) -> Iterator["Decoded"] | None:
    """Returns None for data that must pass through unread. The parts raise BadContents on damage."""
    decoder = decoders().get(fields.module)
    if decoder is None or fields.version not in decoder.versions:
        return None
    parts = decoder.read(fields)
    try:
        return chain([next(parts)], parts, _checking_the_end(fields))
    except Unfamiliar:
        return None


def _checking_the_end(fields: Fields) -> Iterator["Decoded"]:
    fields.end()
    yield from ()


def parts_of(data: ModuleValue | ModuleAux, *, keeps_bulk: bool = True) -> Iterator["Decoded"] | None:
    return read_parts(Fields(Cursor.over_bytes(data.data), data.module, data.version, keeps_bulk))


def decode_module(data: ModuleValue | ModuleAux) -> "Decoded | None":
    """Returns a module's value or its own data as a typed value, or None if rdbkit cannot decode it."""
    parts = parts_of(data)
    return None if parts is None else next(parts).joined_with(parts)


def json_pieces(parts: Iterator["Decoded"]) -> Iterator[bytes]:
    """Yields the `decoded` of a dump line. Each later part continues the last member of the first."""
    first = next(parts)
    text, is_empty = first.json_text(), not first.streamed_items()
    ending = text[-2:] if first.streamed else b""
    yield text.removesuffix(ending)
    for part in parts:
        if part.streamed_items():
            yield (b"" if is_empty else b",") + part.streamed_json_text()[1:-1]
            is_empty = False
    yield ending
