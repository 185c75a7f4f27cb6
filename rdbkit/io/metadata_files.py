"""Reads the small JSON files that describe our own formats."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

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
                # msgspec's own parser refuses the lone surrogates that stand for bytes in a file's name.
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
    """Builds a dataclass from parsed JSON. A field without a default is required."""
    import msgspec  # Most runs read no such file, and need not wait for this import.

    return msgspec.convert(given, kind)


def described_directory(path: Path, document: str) -> Path | None:
    """Returns the directory that holds `document`, if `path` is that directory or that file."""
    directory = path.parent if path.name == document else path
    return directory if (directory / document).is_file() else None
