"""Between what keys hold and rdbkit's values."""

from rdbkit import values
from server.core.types.base import Collection, Stored
from server.core.types.opaque import Opaque


def type_name(value: Stored) -> bytes:
    if isinstance(value, Opaque):
        return value.value.module.encode()
    return value.type_name if isinstance(value, Collection) else b"string"


def to_value(stored: Stored) -> values.Value:
    return stored.to_value() if isinstance(stored, Collection) else bytes(stored)


def from_value(value: values.Value) -> Stored | None:
    """None for a type that this server does not have."""
    if isinstance(value, bytes):
        return value
    name = values.type_name(value).encode()
    return next(
        (kind.from_value(value) for kind in Collection.__subclasses__() if kind.type_name == name), None
    )
