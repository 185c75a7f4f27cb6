"""The small JSON files that describe our own formats."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_origin, get_type_hints

from rdbkit.errors import Damaged, Unsupported

Fields = TypeVar("Fields")

_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


@contextmanager
def read_document(
    path: Path, form: str, newest: int, what: str, *, limit: int, hint: str | None = None
) -> Iterator[dict[str, Any]]:
    """A field that the caller finds missing or of the wrong type makes the file a damaged one."""
    try:
        with path.open("rb") as file:
            document = json.loads(file.read(min(path.stat().st_size, limit)))
        if document["format"] != form:
            raise ValueError(form)
        if document["version"] > newest:
            raise Unsupported(
                f"it describes {what} of a newer rdbkit", path=str(path), hint="Upgrade rdbkit."
            )
        yield document
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise Damaged(f"it does not describe {what}", path=str(path), hint=hint) from None


def described_directory(path: Path, document: str) -> Path | None:
    """The directory that holds a file of that name, if the path is the one or the other."""
    directory = path.parent if path.name == document else path
    return directory if (directory / document).is_file() else None


def record_of(kind: type[Fields], given: Mapping[str, Any]) -> Fields:
    """A dataclass with all of its fields, each of the type that it declares."""
    hints = _hints(kind)
    for name, hint in hints.items():
        if not isinstance(given[name], list if get_origin(hint) is list else hint):
            raise TypeError(name)
    return kind(**{name: given[name] for name in hints})
