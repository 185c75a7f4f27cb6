"""Reads the small JSON files that describe our own formats."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, Union, cast, get_args, get_origin

from rdbkit.classes import fields, is_dataclass
from rdbkit.errors import Damaged, Unsupported

if TYPE_CHECKING:
    from rdbkit.io.stores import Store

Fields = TypeVar("Fields")


class MetadataFormat(NamedTuple):
    name: str
    newest_version: int
    subject: str  # This is what a file of the format describes, such as "a backup".
    longest_bytes: int
    hint: str | None = None

    def oldest_form(self, fields: dict[str, Any], *added: Mapping[str, object]) -> tuple[dict[str, Any], int]:
        """Returns the lowest version that can say all of this, and the fields of that version.

        `added` has the fields that each later version brought, with what their absence means.
        """
        version = self.newest_version
        for later in reversed(added):
            if not later.items() <= fields.items():
                break
            fields, version = {name: fields[name] for name in fields if name not in later}, version - 1
        return fields, version

    @contextmanager
    def read(self, store: "Store", name: str) -> Iterator[dict[str, Any]]:
        """If the caller finds a field missing or wrong, the file is reported as damaged."""
        path = store.locate(name)
        try:
            with store.access(name) as file:
                document = json.loads(file.read(0, self.longest_bytes))
            if document["format"] != self.name:
                raise ValueError(self.name)
            if document["version"] > self.newest_version:
                cause = f"the file describes {self.subject} of a newer rdbkit"
                raise Unsupported(cause, path=path, hint="Upgrade rdbkit.")
            yield document
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise Damaged(f"the file does not describe {self.subject}", path=path, hint=self.hint) from None


def typed(given: object, kind: type[Fields]) -> Fields:
    """Builds a dataclass from parsed JSON. A field without a default is required.

    msgspec could do this, but importing it would be a fifth of a small backup's time.
    """
    return cast(Fields, _converted(given, kind))


def _converted(given: Any, kind: Any) -> object:
    origin, inner = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):  # Every union here is of one type and None.
        return None if given is None else _converted(given, inner[0])
    if type(given) is dict and is_dataclass(kind):
        known = (each for each in fields(kind) if each.name in given)
        return cast(Any, kind)(**{each.name: _converted(given[each.name], each.type) for each in known})
    if type(given) is dict and origin is dict:
        return {_converted(name, inner[0]): _converted(item, inner[1]) for name, item in given.items()}
    if type(given) is list and origin is list:
        return [_converted(item, inner[0]) for item in given]
    if type(given) is list and origin is tuple:
        return tuple(_converted(item, each) for item, each in zip(given, inner, strict=True))
    if type(given) is not kind:
        raise TypeError(f"a {type(given).__name__} stands for a {kind}")
    return given


def described_directory(path: Path, document: str) -> Path | None:
    """Returns the directory that holds `document`, if `path` is that directory or that file."""
    directory = path.parent if path.name == document else path
    return directory if (directory / document).is_file() else None
