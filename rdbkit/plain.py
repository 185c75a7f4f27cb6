"""Turns Python's text and numbers into the bytes that a server would store for them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar

Plain: TypeAlias = bytes | bytearray | str | int | float
Item = TypeVar("Item")


def as_bytes(item: object) -> bytes:
    """True and None are refused, since applications do not agree on how to store them."""
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, str):
        return item.encode()
    if isinstance(item, int | float) and not isinstance(item, bool):
        return (float.__repr__(item) if isinstance(item, float) else int.__repr__(item)).encode()
    raise TypeError(f"a {type(item).__name__} is not a Redis string; give bytes, text or a number")


def are_all(kind: type, items: Iterable[object]) -> bool:
    return {kind}.issuperset(map(type, items))


def with_byte_keys(mapping: Mapping[Any, Any], convert: Callable[[Any], Item]) -> dict[bytes, Item]:
    converted = {as_bytes(name): convert(item) for name, item in mapping.items()}
    if len(converted) < len(mapping):
        raise ValueError("two names stand for the same bytes")
    return converted


def byte_pairs(mapping: Mapping[Any, Any]) -> dict[bytes, bytes]:
    """Returns the dict itself if nothing in it needs to change."""
    if isinstance(mapping, dict) and are_all(bytes, mapping) and are_all(bytes, mapping.values()):
        return mapping
    return with_byte_keys(mapping, as_bytes)


def named_numbers(mapping: Mapping[Any, Item]) -> dict[bytes, Item]:
    """Returns the dict itself if nothing in it needs to change."""
    if isinstance(mapping, dict) and are_all(bytes, mapping):
        return mapping
    return with_byte_keys(mapping, lambda number: number)
