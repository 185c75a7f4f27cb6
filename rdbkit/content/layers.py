"""Takes one layer of encoding off a string, within limits that hold for all of that string's layers."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from rdbkit.content._armour import base64_runs, is_plain, unescaped, unquoted
from rdbkit.content._signs import is_binary, is_headless, is_wide, msgpack_items, next_magic, opening_of
from rdbkit.content.expansion import LONGEST_PREFIX, expand, expand_headless
from rdbkit.content.serialised import java, php, pickles, ruby
from rdbkit.content.serialised.tape import MAX_ITEMS, Atom, TooManyItems
from rdbkit.content.wide_text import wide_readings

MAX_EXPANDED_BYTES = 256 << 20
MAX_LAYERS = 16
MAX_SERIALISED_BYTES = 64 << 20
_WORK_FOR_A_BYTE = 64
_SPARE_WORK = 1 << 20

_READERS: dict[str, Callable[[bytes], Iterator[Atom]]] = {
    "pickle": pickles.atoms,
    "PHP": php.atoms,
    "Java": java.atoms,
    "Ruby": ruby.atoms,
}
_UNREAD_FORMATS = ("ZIP", "Snappy")


class Obstacle(StrEnum):
    TOO_LARGE = "too_large"
    TOO_DEEP = "too_deep"
    DAMAGED = "damaged"
    UNSUPPORTED = "unsupported"


class Gap(NamedTuple):
    """Says why a part of a value could not be looked into."""

    reason: Obstacle
    message: str


class Layer(NamedTuple):
    """`content` is bytes, or the lists and dictionaries of a serialisation."""

    name: str
    start: int
    end: int
    content: Any
    is_certain: bool = True  # An uncertain layer is worth searching, but not showing.


class Unwrapper:
    """Serves one stored string. `gap` is set if any part of it stays closed.

    `is_opaque` says that the string is binary data in no known format.
    """

    def __init__(self, size: int) -> None:
        self.is_opaque = False
        self.gap: Gap | None = None
        self._room, self._items_left = MAX_EXPANDED_BYTES, MAX_ITEMS
        # Undoing one escape copies a whole text, and each copy is held while the next is searched.
        self._holdable = 2 * (MAX_EXPANDED_BYTES + size)
        self._work = _SPARE_WORK + _WORK_FOR_A_BYTE * size

    def texts(self, data: bytes, names: tuple[str, ...] = ()) -> Iterator[tuple[bytes, tuple[str, ...]]]:
        """Yields every string inside the data, with the names of the layers around it."""
        for layer in self.layers(data, len(names)):
            inner = (*names, layer.name)
            for text in _strings_in(layer.content):
                yield text, inner
                if not is_plain(text):
                    yield from self.texts(text, inner)

    def layers(self, data: bytes, depth: int, *, unescapes: bool = True) -> Iterator[Layer]:
        self._work -= len(data)
        for layer in self._layers(data, depth, unescapes) if self._has_work_left() else ():
            if depth >= MAX_LAYERS:
                self.note(Obstacle.TOO_DEEP, f"it has more than {MAX_LAYERS} layers of encoding")
                return
            size = len(layer.content) if type(layer.content) is bytes else 0
            if size > self._holdable:
                self.note(Obstacle.TOO_LARGE, "its layers are too large to hold at once")
                return
            if not self.has_items(1):
                return
            self._holdable -= size
            yield layer
            self._holdable += size

    def note(self, reason: Obstacle, message: str) -> None:
        self.gap = self.gap or Gap(reason, message)

    def has_items(self, count: int) -> bool:
        """Each item costs time and memory in Python, and a few stored bytes can expand to millions."""
        self._items_left -= count
        if self._items_left < 0:
            self.note(Obstacle.TOO_LARGE, f"it has more than {MAX_ITEMS:,} items")
        return self._items_left >= 0

    def _has_work_left(self) -> bool:
        if self._work < 0:
            self.note(Obstacle.TOO_DEEP, "its layers can be read in too many ways")
        return self._work >= 0 and self._items_left >= 0

    def _layers(self, data: bytes, depth: int, unescapes: bool) -> Iterator[Layer]:
        opening, is_serialised = opening_of(data), False
        if opening in _UNREAD_FORMATS:
            self.note(Obstacle.UNSUPPORTED, f"it holds {opening} data, which rdbkit does not open")
        elif opening:
            content, is_whole = self._deserialised(opening, data)
            if content:
                yield Layer(opening, 0, len(data), content, is_whole)
                is_serialised = is_whole
        # Compressed bytes can be valid msgpack by chance, so a serialisation does not rule these formats out.
        if is_headless(data) and (headless := expand_headless(data, self._room)):
            if self._has_room_for(self._room + 1 if headless[1] is None else len(headless[1])):
                yield Layer(headless[0], 0, len(data), headless[1])
            if is_binary(data):  # Short text can be valid deflate by chance.
                return
        if is_serialised:
            return
        is_unknown = is_binary(data)
        for text, is_certain in wide_readings(data) if is_wide(data) else ():
            self._work -= len(data)
            yield Layer("UTF-16", 0, len(data), text, is_certain)
            is_unknown &= not is_certain
        covered = 0
        for layer in self._streams(data):
            yield from _in_text(data, covered, layer.start, unescapes)
            yield layer
            covered, is_unknown = layer.end if layer.is_certain else layer.start + 1, False
        self.is_opaque |= is_unknown and depth == 0
        yield from _in_text(data, covered, len(data), unescapes)

    def _has_room_for(self, size: int) -> bool:
        if not (fits := size <= self._room):
            self.note(Obstacle.TOO_LARGE, f"it expands to more than {MAX_EXPANDED_BYTES >> 20} MiB")
        self._room, self._work = max(self._room - size, 0), self._work + _WORK_FOR_A_BYTE * size
        return fits

    def _streams(self, data: bytes) -> Iterator[Layer]:
        """Finds compressed streams at any offset, since many libraries put a header of their own in front."""
        found = next_magic(data, 0)
        while found and self._has_work_left():
            start, codec = found
            content, end, is_whole, is_real = expand(codec, data, start, self._room)
            # Streams that follow each other are one text, which can be cut in the middle of a word.
            pieces, size = [content], len(content)
            while (
                is_whole
                and size <= self._room
                and len(pieces) <= self._items_left
                and data.startswith(data[start : start + 2], end)
            ):
                if not (more := expand(codec, data, end, self._room - size)).is_real:
                    break
                pieces.append(more.content)
                size, end, is_whole = size + len(more.content), more.end, more.is_whole
            self._work -= size + end - start
            self.has_items(len(pieces))
            if is_real:
                if not self._has_room_for(size):
                    return
                # Deeper inside, a stream may go on elsewhere, as it does in the chunks of a PNG image.
                if not is_whole and start <= LONGEST_PREFIX:
                    self.note(
                        Obstacle.DAMAGED, f"its {codec} data is damaged, cut short, or needs a dictionary"
                    )
                yield Layer(codec, start, end, b"".join(pieces), is_whole)
            found = next_magic(data, end if is_whole else start + 1)

    def _deserialised(self, name: str, data: bytes) -> tuple[Any, bool]:
        """Returns what could be read, and whether that is everything."""
        if len(data) > MAX_SERIALISED_BYTES:
            self.note(Obstacle.TOO_LARGE, f"its {name} data is over {MAX_SERIALISED_BYTES >> 20} MiB")
            return None, False
        if name == "msgpack":
            return self._unpacked(data) if self.has_items(msgpack_items(data)) else None, True
        found: list[Atom] = []
        try:
            for atom in _READERS[name](data):
                if len(found) > self._items_left:
                    raise TooManyItems
                found.append(atom)
        except TooManyItems:
            self.has_items(MAX_ITEMS + 1)
            return None, False
        except ValueError:
            # Ordinary text can begin like PHP's format or an old pickle, and random bytes like any.
            has_words = any(isinstance(each, bytes) and len(each) > 3 and each.isascii() for each in found)
            if not has_words or (data[:2].isascii() and name != "Ruby"):
                return None, False
            self.note(Obstacle.DAMAGED, f"its {name} data is damaged or cut short")
            return found, False
        self.has_items(len(found))
        return found, True

    def _unpacked(self, data: bytes) -> Any:
        import msgpack

        try:
            return msgpack.unpackb(
                data,
                raw=True,
                strict_map_key=False,
                object_pairs_hook=Pairs,
                ext_hook=lambda _, content: content,
                timestamp=1,
            )
        except msgpack.StackError:
            self.note(Obstacle.TOO_DEEP, "its msgpack data is nested too deeply")
        except ValueError:
            pass
        return None


class Pairs(list[tuple[Any, Any]]):
    """Holds a map, whose keys can be of any type and can repeat."""


def _in_text(data: bytes, start: int, end: int, unescapes: bool) -> Iterator[Layer]:
    """An escape can lie inside Base64, so Base64 is looked for only once no escape is left."""
    if not (text := data[start:end]):
        return
    if unescapes and b"\\" in text and len(plain := unescaped(text)) < len(text):
        yield Layer("JSON escapes", start, end, plain)
    elif unescapes and b"%" in text and len(plain := unquoted(text)) < len(text):
        yield Layer("URL escapes", start, end, plain)
        if b"+" in text:  # A form writes a space in that way.
            yield Layer("URL escapes", start, end, unquoted(text.replace(b"+", b" ")), is_certain=False)
    else:
        for first, last, content, is_certain in base64_runs(text):
            yield Layer("Base64", start + first, start + last, content, is_certain)


def _strings_in(content: Any) -> Iterator[bytes]:
    waiting = [content]
    while waiting:
        if type(item := waiting.pop()) is bytes:
            yield item
        elif type(item) is int:
            yield b"%d" % item
        elif isinstance(item, list | tuple):
            waiting += reversed(item)
