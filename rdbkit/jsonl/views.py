"""Makes the `decoded` of a line that is not a module's: its `value`, with each string looked into."""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from rdbkit.content.findings import Gaps, Place, Unsearched
from rdbkit.content.view import Viewer
from rdbkit.jsonl.shapes import DECODED_MEMBER
from rdbkit.text import from_text

_BEFORE_TYPE = b',"type":"'
_VIEWED_TYPES = ("string", "list", "set", "hash", "zset", "array", "stream", "pathhash")


def view_text(kind: str, value: Any, viewer: Viewer) -> bytes | None:
    """`value` is as in a dump line. Returns None if none of its strings is encoded."""

    def view(item: Any) -> Any:
        if isinstance(item, dict):
            return {name: view(each) for name, each in item.items()}
        return [*map(view, item)] if isinstance(item, list) else viewer.view(from_text(item))

    if kind not in _VIEWED_TYPES:
        return None
    if kind == "zset":
        shown = {member: view(member) for member in value}
    elif kind == "stream":
        shown = {"entries": [{"id": each["id"], "fields": view(each["fields"])} for each in value["entries"]]}
    else:
        shown = view(value)
    if not viewer.opened:
        return None
    text = msgspec.json.encode(shown)
    # A terminal obeys some characters that JSON lets stand.
    return text if text.decode().isprintable() else json.dumps(shown, separators=(",", ":")).encode()


def with_view(line: bytes, gaps: Gaps) -> bytes:
    """Adds `decoded` to a dump line that has no ending."""
    start = line.find(_BEFORE_TYPE) + len(_BEFORE_TYPE)
    kind = line[start : line.find(b'"', start)].decode(errors="replace")
    if kind not in _VIEWED_TYPES:
        return line
    members, viewer = msgspec.json.decode(line), Viewer()
    text = view_text(kind, members["value"], viewer)
    if viewer.gap:
        gaps.add(Unsearched(Place(members["db"], from_text(members["key"]), kind, "value", None), viewer.gap))
    return line if text is None else b"".join([line[:-1], DECODED_MEMBER, text, b"}"])


class ViewedLines:
    """Passes dump lines on with their `decoded`. It holds one line at a time."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self._unfinished = write, list[bytes]()
        self.gaps = Gaps()

    def write(self, data: memoryview) -> None:
        *endings, rest = bytes(data).split(b"\n")
        for ending in endings:
            line, self._unfinished = b"".join([*self._unfinished, ending]), []
            self._write(with_view(line, self.gaps) + b"\n")
        self._unfinished.append(rest)
