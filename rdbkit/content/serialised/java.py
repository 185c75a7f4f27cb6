"""Reads Java's object streams. The descriptions of classes are kept only to know the sizes of fields."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from rdbkit.content.serialised.tape import Atom, NotThisFormat, Tape, TooManyItems

_NULL, _REFERENCE, _DESCRIPTION, _OBJECT, _STRING, _ARRAY, _CLASS, _BLOCK, _END, _RESET = range(0x70, 0x7A)
_LONG_BLOCK, _LONG_STRING, _PROXY, _ENUM = 0x7A, 0x7C, 0x7D, 0x7E
_FIRST_HANDLE = 0x7E0000
_WRITES_MORE, _EXTERNAL = 1, 4
_WIDTHS = {ord(code): width for code, width in zip("BCDFIJSZ", (1, 2, 8, 4, 4, 8, 2, 1), strict=True)}
_DEEPEST_INHERITANCE = 100
_MOST_OPEN_STEPS = 400_000


@dataclass
class _Class:
    name: bytes = b""
    flags: int = 0
    field_types: list[int] = field(default_factory=list)
    parent: "_Class | None" = None


# A step yields atoms, and the steps that must end before it goes on. So a long chain needs no recursion.
_Step: TypeAlias = Iterator["Atom | _Step"]


def atoms(data: bytes) -> Iterator[Atom]:
    steps = [_Stream(Tape(data, 4)).contents(is_nested=False)]
    while steps:
        if (item := next(steps[-1], None)) is None:
            steps.pop()
        elif isinstance(item, bytes | int):
            yield item
        elif len(steps) < _MOST_OPEN_STEPS:
            steps.append(item)
        else:
            raise TooManyItems


class _Stream:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._handles: list[_Class | None] = []
        self._described: _Class | None = None  # This is the result of the latest `_description`.

    def contents(self, *, is_nested: bool = True) -> _Step:
        tape = self._tape
        while tape.peek() != _END if is_nested else not tape.has_ended:
            blocks = []
            while not tape.has_ended and tape.peek() in (_BLOCK, _LONG_BLOCK):  # A block can end in a word.
                blocks.append(tape.take(tape.big(1 if tape.byte() == _BLOCK else 4)))
            yield b"".join(blocks) if blocks else self._value()
        tape.take(is_nested)

    def _value(self, *, is_shown: bool = True) -> _Step:
        tape = self._tape
        if tape.peek() in (_NULL, _REFERENCE, _DESCRIPTION, _PROXY):
            yield self._description()
        elif (code := tape.byte()) in (_STRING, _LONG_STRING):
            self._handles.append(None)
            text = tape.take(tape.big(2 if code == _STRING else 8))
            if is_shown:
                yield _standard_utf8(text)
        elif code == _RESET:
            self._handles.clear()
        elif code in (_OBJECT, _ARRAY, _CLASS, _ENUM):
            yield self._description()
            if (described := self._described) is None:
                raise NotThisFormat
            self._handles.append(None)
            if code != _CLASS:
                yield self._value() if code == _ENUM else self._instance(described, is_array=code == _ARRAY)
        else:
            raise NotThisFormat

    def _description(self) -> _Step:
        tape, described = self._tape, None
        if (code := tape.byte()) == _REFERENCE:
            if not 0 <= (handle := tape.big(4) - _FIRST_HANDLE) < len(self._handles):
                raise NotThisFormat
            described = self._handles[handle]
        elif code in (_DESCRIPTION, _PROXY):
            self._handles.append(described := _Class())
            if code == _PROXY:
                yield from (tape.take(tape.big(2)) for _ in range(tape.big(4)))
            else:
                described.name, _, described.flags = tape.take(tape.big(2)), tape.take(8), tape.byte()
                yield described.name
                for _ in range(tape.big(2)):
                    described.field_types.append(tape.byte())
                    tape.take(tape.big(2))
                    if described.field_types[-1] not in _WIDTHS:
                        yield self._value(is_shown=False)
            yield self.contents()
            yield self._description()
            described.parent = self._described
        elif code != _NULL:
            raise NotThisFormat
        self._described = described

    def _instance(self, described: _Class, *, is_array: bool) -> _Step:
        if is_array:
            yield self._elements(described.name[1:2], self._tape.big(4))
            return
        if described.flags & _EXTERNAL:
            yield self.contents()
            return
        lineage = [described]
        while parent := lineage[-1].parent:
            lineage.append(parent)
            if len(lineage) > _DEEPEST_INHERITANCE:
                raise NotThisFormat
        for each in reversed(lineage):
            for code in each.field_types:
                if code not in _WIDTHS:
                    yield self._value()
                elif code in b"IJ":
                    yield self._tape.big(_WIDTHS[code], signed=True)
                else:
                    self._tape.take(_WIDTHS[code])
            if each.flags & _WRITES_MORE:
                yield self.contents()

    def _elements(self, code: bytes, count: int) -> _Step:
        if not code or code[0] not in _WIDTHS:
            yield from (self._value() for _ in range(count))
            return
        content = self._tape.take(count * _WIDTHS[code[0]])
        if code in b"BC":
            yield content if code == b"B" else content.decode("utf-16-be", errors="replace").encode()


def _standard_utf8(text: bytes) -> bytes:
    """Java writes a zero as two bytes, and a character past U+FFFF as two halves."""
    if text.isascii():
        return text
    try:
        halves = text.replace(b"\xc0\x80", b"\0").decode(errors="surrogatepass")
        return halves.encode("utf-16", "surrogatepass").decode("utf-16").encode()
    except UnicodeError:
        return text
