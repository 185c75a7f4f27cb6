"""Converts between the keyspace's values and rdbkit's values."""

from typing import Any, cast

from rdbkit import values
from rdbkit.errors import Unsupported
from rdbkit.rdb.grammar.roaring import plain_string
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.write.adapt import LONGEST_STRING
from server.core.algorithms._numbers import parse_integer
from server.core.types.base import Collection, Stored
from server.core.types.hash import Hash
from server.core.types.list import List
from server.core.types.opaque import Opaque
from server.core.types.set import Set
from server.core.types.sorted_set import SortedSet
from server.core.types.stream import Stream

_EMBEDDED_BYTES = 44
_EXTENSIBLE: dict[str, Any] = {kind.type_name.decode(): kind for kind in (List, Set, SortedSet, Hash)}


def type_name(value: Stored | Packed) -> bytes:
    if isinstance(value, Packed):
        return (value.module_id()[0] if value.encoding.type == "module" else value.encoding.type).encode()
    if isinstance(value, Opaque):
        return value.value.module.encode()
    return value.type_name if isinstance(value, Collection) else b"string"


def encoding(value: Stored | Packed) -> bytes:
    if isinstance(value, Packed):
        value = from_packed(value)
    if isinstance(value, Collection):
        return value.encoding()
    if isinstance(value, bytearray) or len(value) > _EMBEDDED_BYTES:
        return b"raw"
    return b"embstr" if parse_integer(value) is None else b"int"


def to_value(stored: Stored | Packed) -> values.Value:
    if isinstance(stored, Packed):
        return stored.decode()
    return stored.to_value() if isinstance(stored, Collection) else bytes(stored)


def from_packed(packed: Packed) -> Stored:
    """Decodes a large collection in parts, since its elements take far more memory as objects."""
    if packed.encoding.type == "stream":
        return Stream.from_packed(packed)
    if (kind := _EXTENSIBLE.get(packed.encoding.type)) is None:
        return from_value(packed.decode())
    made = kind.from_value(next(parts := packed.parts()))
    for part in parts:
        made.extend(part)
    return cast(Collection, made)


def from_value(value: values.Value) -> Stored:
    if isinstance(value, bytes):
        return value
    if isinstance(value, values.Bitmap):  # The commands for bits work alike on both.
        if value.size > LONGEST_STRING:
            raise Unsupported(f"a Roaring bitmap of {value.size:,} bytes is too large to be held as a string")
        return plain_string(value.size, value.roaring)
    name = values.type_name(value).encode()
    return next((kind for kind in Collection.__subclasses__() if kind.type_name == name), Opaque).from_value(
        value
    )
