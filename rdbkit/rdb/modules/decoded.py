"""Defines what a decoder is, and how any typed value is shown and compared."""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, NamedTuple, Self

from rdbkit.rdb.modules._fields import Fields
from rdbkit.text import to_text
from rdbkit.values import Facet, ModuleValue, Opaque

PART_BYTES = 64 << 10
_LARGEST_EXACT_INTEGER = 1 << 53


class Size(NamedTuple):
    elements: int
    memory_bytes: int


@dataclass(frozen=True)
class Decoded:
    """Is the base of the typed values. A field with `repr=False` is compared, but is not shown.

    A value that can be huge is read in parts, which each hold a run of its last field, `streamed`.
    """

    streamed: ClassVar[str | None] = None

    def size(self) -> Size:
        """Returns the number of elements in this part, and an estimate of the memory that they take."""
        return Size(0, 0)

    def json_text(self) -> bytes:
        import msgspec

        return msgspec.json.encode(plain(self))

    def facets(self) -> Iterator[Facet]:
        """Yields the facts that make up the value's meaning. Their names end up in the output of a diff."""
        for each in fields(self):
            value = getattr(self, each.name)
            if not each.compare or value is None:
                continue
            if isinstance(value, dict | list):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                kind = each.name.removesuffix("s")
                yield from (((kind, place), _fact(item, each.repr)) for place, item in items)
            else:
                yield (each.name,), _fact(value, each.repr)

    def facet_count(self) -> int:
        """This is a rough figure, by which a diff bounds its memory."""
        return len(self.streamed_items())

    def streamed_items(self) -> Any:
        return getattr(self, self.streamed) if self.streamed else ()

    def streamed_json_text(self) -> bytes:
        import msgspec

        return msgspec.json.encode(plain(self.streamed_items()))

    def joined_with(self, later: Iterable["Decoded"]) -> Self:
        items = self.streamed_items()
        for part in later:
            (items.update if isinstance(items, dict) else items.extend)(part.streamed_items())
        return self


class Decoder(NamedTuple):
    module: str
    kind: str
    versions: Container[int]
    read: Callable[[Fields], Iterator[Decoded]]
    # If this is set, the first key name in a value is its own, and any others are keys that name it in turn.
    names_keys: bool = False
    # This writes a value again in the encoding version that every build of the module loads.
    portable: Callable[[Any], ModuleValue] | None = None
    rare_versions: Container[int] = ()  # Some builds refuse these, although they load later versions.
    changes_on_restart: bool = False  # A server that loads a value saves it with other bytes.


def plain(value: Any) -> Any:
    """Returns what a dump line has for the value. Numbers that JSON or jq cannot hold become strings."""
    match value:
        case bytes():
            return to_text(value)
        case float():
            return value if math.isfinite(value) else repr(value)
        case int():
            return value if abs(value) <= _LARGEST_EXACT_INTEGER else str(value)
        case dict():
            return {to_text(name): plain(item) for name, item in value.items()}
        case list() | tuple():
            return [*map(plain, value)]
    if hasattr(value, "plain"):
        return value.plain()
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value) if each.repr}
    return value


def _fact(value: Any, is_shown: bool) -> Any:
    if not is_shown:
        return Opaque((value,))
    if is_dataclass(value):
        own = (each for each in fields(value) if each.compare)
        return {each.name: _fact(getattr(value, each.name), each.repr) for each in own}
    return "nan" if value != value else value
