"""Shows what a stored string holds, as the lists, objects, texts and numbers of JSON."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rdbkit.content._armour import is_plain
from rdbkit.content.layers import MAX_SERIALISED_BYTES, Gap, Layer, Obstacle, Pairs, Unwrapper
from rdbkit.content.serialised.tape import MAX_ITEMS
from rdbkit.rdb.modules._json_text import measure_json
from rdbkit.rdb.modules.decoded import plain
from rdbkit.rdb.modules.faults import BadContents, Unfamiliar
from rdbkit.text import to_base64, to_text

MAX_NESTING = 100

_JSON_START = re.compile(rb'\s*[\[{"]')
_DIGITS_AS_ZEROS, _LONG_NUMBER = bytes.maketrans(b"123456789", b"0" * 9), b"0" * 16
_SHORTEST_UNPADDED_BASE64 = 16  # A shorter run is more often a word.


class Viewer:
    """`encodings` has the name of each encoding that was met, and `gap` the first obstacle."""

    def __init__(self) -> None:
        self.encodings: dict[str, None] = {}
        self.gap: Gap | None = None
        self.opened = 0  # This counts the stored strings whose view is more than their text.

    def view(self, data: bytes) -> Any:
        if is_plain(data) and not _JSON_START.match(data):
            return to_text(data)
        self._unwrapper = Unwrapper(len(data))
        shown = self._of_string(data, 0, 0)
        self.gap = self.gap or self._unwrapper.gap
        self.opened += not isinstance(shown, str) or shown != to_text(data)
        return shown

    def _of_string(self, data: bytes, depth: int, nesting: int) -> Any:
        if (document := _simple_document(data, MAX_NESTING - nesting)) is not None:
            self.encodings["JSON"] = None
            return document
        if (document := self._parsed(data)) is not None:
            self.encodings["JSON"] = None
            return self._of_tree(document, depth, nesting + 1)
        pieces = [] if is_plain(data) else [*self._pieces(data, depth, nesting + 1)]
        return pieces[0] if len(pieces) == 1 else pieces or to_text(data)

    def _parsed(self, data: bytes) -> Any:
        if not _JSON_START.match(data):
            return None
        if len(data) > MAX_SERIALISED_BYTES:
            self._unwrapper.note(Obstacle.TOO_LARGE, f"its JSON is over {MAX_SERIALISED_BYTES >> 20} MiB")
            return None
        if not self._unwrapper.has_items(_most_items_in(data)):
            return None
        try:
            return json.loads(data.decode(), object_pairs_hook=Pairs)
        except (ValueError, RecursionError):
            return None

    def _pieces(self, data: bytes, depth: int, nesting: int) -> Iterator[Any]:
        """A string that is encoded only in places, such as a signed session, gives several pieces."""
        covered = 0
        for layer in self._unwrapper.layers(data, depth, unescapes=False):
            if layer.start < covered or not _is_worth_showing(layer, data):
                continue
            known = self.encodings.copy()
            self.encodings[layer.name] = None
            shown = self._of_tree(layer.content, depth + 1, nesting)
            if layer.name == "Base64" and shown == to_base64(layer.content):
                self.encodings = known
                continue
            if layer.start > covered:
                yield to_text(data[covered : layer.start])
            yield shown
            covered = layer.end
        if 0 < covered < len(data):
            yield to_text(data[covered:])

    def _of_tree(self, item: Any, depth: int, nesting: int) -> Any:
        if isinstance(item, str):
            item = item.encode(errors="surrogatepass")
        if nesting > MAX_NESTING and isinstance(item, bytes | list):
            self._unwrapper.note(Obstacle.TOO_DEEP, f"it is nested more than {MAX_NESTING} levels deep")
            return to_text(item) if isinstance(item, bytes) else "..."
        if isinstance(item, bytes):
            return self._of_string(item, depth, nesting)
        if isinstance(item, Pairs):
            names = [_name_of(name) for name, _ in item]
            if None not in names and len({*names}) == len(names):
                values = [self._of_tree(value, depth, nesting + 1) for _, value in item]
                return dict(zip(names, values, strict=True))
        if isinstance(item, list | tuple):
            return [self._of_tree(each, depth, nesting + 1) for each in item]
        return plain(item)


def _simple_document(data: bytes, levels: int) -> Any:
    """Most JSON has nothing inside that a view changes, and so needs no walk in Python."""
    if not data.startswith((b"{", b"[")) or len(data) > MAX_SERIALISED_BYTES or not is_plain(data):
        return None
    if len(data) > MAX_ITEMS and _most_items_in(data) > MAX_ITEMS:
        return None
    if b'"base64:' in data or _LONG_NUMBER in data.translate(_DIGITS_AS_ZEROS):
        return None
    import msgspec

    try:
        return msgspec.json.decode(data) if measure_json(data)[2] < levels else None
    except (ValueError, BadContents, Unfamiliar):
        return None


def _most_items_in(document: bytes) -> int:
    return document.count(b",") + document.count(b"[") + document.count(b"{")


def _is_worth_showing(layer: Layer, data: bytes) -> bool:
    is_short = layer.name == "Base64" and layer.end - layer.start < _SHORTEST_UNPADDED_BASE64
    return layer.is_certain and (not is_short or data[layer.end - 1] == ord("="))


def _name_of(name: object) -> str | None:
    if isinstance(name, str):
        name = name.encode(errors="surrogatepass")
    return to_text(name) if isinstance(name, bytes) else str(name) if isinstance(name, int) else None
