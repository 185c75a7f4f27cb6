"""POSIX extended regular expressions, matched in time that grows only with the text and the pattern.

Python's `re` backtracks, so that one short pattern from a client could hold up the server for ever.
"""

import re
import string
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from server.core.replies import ReplyError

_MOST_REPEATS = 255
_MOST_NESTING = 64
_MOST_STATES = 20_000
_MOST_REMEMBERED_STATES = 100_000

_ANY = frozenset(range(256))
_CLASSES = {
    name: frozenset(letters.encode())
    for name, letters in {
        b"alpha": string.ascii_letters,
        b"digit": string.digits,
        b"alnum": string.ascii_letters + string.digits,
        b"upper": string.ascii_uppercase,
        b"lower": string.ascii_lowercase,
        b"xdigit": string.hexdigits,
        b"punct": string.punctuation,
        b"space": string.whitespace,
        b"blank": " \t",
        b"graph": "".join(map(chr, range(33, 127))),
        b"print": "".join(map(chr, range(32, 127))),
        b"cntrl": "".join(map(chr, [*range(32), 127])),
    }.items()
}
_WORD = _CLASSES[b"alnum"] | {ord("_")}
_ESCAPED_CLASSES = {b"d": _CLASSES[b"digit"], b"s": _CLASSES[b"space"], b"w": _WORD}
_ESCAPED_BYTES = {b"a": 7, b"t": 9, b"n": 10, b"f": 12, b"r": 13, b"e": 27}
_REPEATS: dict[bytes, tuple[int, int | None]] = {b"*": (0, None), b"+": (1, None), b"?": (0, 1)}
_BOUNDS = re.compile(rb"(\d{0,9})(,?)(\d{0,9})\}")
_HEXADECIMAL = re.compile(rb"[0-9a-fA-F]{0,2}")
_BRACKET_ITEM = re.compile(rb"\[:([^:]*):\]|(.)-([^]])|(.)", re.DOTALL)

# These are the kinds of neighbour that a place in the text can have. Each anchor accepts certain pairs.
_EDGE, _LETTER, _OTHER = range(3)
_PLACES = [(before, after) for before in range(3) for after in range(3)]
_ANCHORS = {
    b"^": {place for place in _PLACES if place[0] == _EDGE},
    b"$": {place for place in _PLACES if place[1] == _EDGE},
    b"<": {place for place in _PLACES if place[0] != _LETTER == place[1]},
    b">": {place for place in _PLACES if place[0] == _LETTER != place[1]},
    b"b": {place for place in _PLACES if _EDGE in place or place[0] != place[1]},
    b"B": {place for place in _PLACES if _EDGE != place[0] == place[1]},
}


class _Repeat(NamedTuple):
    part: "_Part"
    least: int
    most: int | None


# A part is a set of bytes, an anchor, a repetition, or a list of alternative sequences.
_Part: TypeAlias = frozenset[int] | bytes | _Repeat | list[list["_Part"]]


def _invalid(cause: str) -> ReplyError:
    return ReplyError(f"invalid regular expression: {cause}")


class _Parser:
    def __init__(self, pattern: bytes, *, ignores_case: bool) -> None:
        self._pattern, self._at, self._ignores_case = pattern, 0, ignores_case

    def _take(self, among: bytes | None = None) -> bytes:
        found = self._pattern[self._at : self._at + 1]
        found = found if among is None or found in among else b""
        self._at += len(found)
        return found

    def _take_match(self, form: re.Pattern[bytes], complaint: str) -> re.Match[bytes]:
        if (found := form.match(self._pattern, self._at)) is None:
            raise _invalid(complaint)
        self._at = found.end()
        return found

    def alternatives(self, depth: int = 0) -> _Part:
        branches: list[list[_Part]] = [[]]
        while not (depth and self._take(b")")):
            if self._at == len(self._pattern):
                if depth:
                    raise _invalid("Missing ')'")
                break
            if self._take(b"|"):
                branches.append([])
            else:
                branches[-1].append(self._repeated(self._atom(depth), depth))
        return branches

    def _repeated(self, part: _Part, depth: int) -> _Part:
        while mark := self._take(b"*+?{"):
            part = _Repeat(part, *(_REPEATS.get(mark) or self._bounds()))
            if (depth := depth + 1) > _MOST_NESTING:
                raise _invalid("it is nested too deeply")
            if not self._take(b"?") and self._take(b"*+"):  # A lazy repeat matches the same texts.
                raise _invalid("Invalid use of repetition operators")
        return part

    def _bounds(self) -> tuple[int, int | None]:
        complaint = "Invalid contents of {}"
        low, comma, high = self._take_match(_BOUNDS, complaint).groups()
        least = int(low or 0)
        most = int(high) if high else None if comma else least
        if not (low or comma) or (high and (not comma or least > int(high))):
            raise _invalid(complaint)
        if max(least, most or 0) > _MOST_REPEATS:
            raise _invalid(f"Maximum repetition in {{}} larger than {_MOST_REPEATS}")
        return least, most

    def _atom(self, depth: int) -> _Part:
        if self._pattern[self._at] in b"*+?{":
            return [[]]
        if (mark := self._take()) == b"(":
            if depth >= _MOST_NESTING:
                raise _invalid("it is nested too deeply")
            if self._take(b"?") and not self._take(b":"):
                raise _invalid("flags inside it are not supported")
            return self.alternatives(depth + 1)
        if mark == b"[":
            return self._bracket()
        if mark == b"\\":
            return self._escape()
        return mark if mark in b"^$" else _ANY if mark == b"." else self._folded(mark)

    def _escape(self) -> _Part:
        if not (mark := self._take()):
            raise _invalid("Trailing backslash")
        if mark.isdigit():
            raise ReplyError("regular expression backreferences are not supported")
        if mark in b"<>bB":
            return mark
        if mark == b"x":
            return self._folded([int(self._take_match(_HEXADECIMAL, "")[0] or b"0", 16)])
        if (members := _ESCAPED_CLASSES.get(mark.lower())) is not None:
            return members if mark.islower() else _ANY - members
        return self._folded([_ESCAPED_BYTES.get(mark, mark[0])])

    def _bracket(self) -> _Part:
        is_negated, members = self._take(b"^"), set[int]()
        while not (members and self._take(b"]")):
            name, low, high, single = self._take_match(_BRACKET_ITEM, "Missing ']'").groups()
            if name is not None and name not in _CLASSES:
                raise _invalid("Unknown character class name")
            if low and low > high:
                raise _invalid("Invalid character range")
            members.update(single or (range(low[0], high[0] + 1) if low else _CLASSES[name or b""]))
        return _ANY - self._folded(members) if is_negated else self._folded(members)

    def _folded(self, members: Iterable[int]) -> frozenset[int]:
        letters = bytes(members)
        return frozenset(letters + letters.swapcase() if self._ignores_case else letters)


class Expression:
    """This automaton is in all of its possible states at once. State 0 means a match."""

    def __init__(self, pattern: bytes, *, ignores_case: bool) -> None:
        if not pattern:
            raise ReplyError("regular expression is empty")
        # Each state has a test (a set of bytes, an anchor or None), and the states that follow it.
        self._states: list[tuple[frozenset[int] | bytes | None, list[int]]] = [(None, [])]
        self._start = self._build(_Parser(pattern, ignores_case=ignores_case).alternatives(), 0)
        self._steps: dict[tuple[frozenset[int], int, int | None], frozenset[int] | None] = {}
        self._remembered = 0

    def _add(self, test: frozenset[int] | bytes | None, following: list[int]) -> int:
        if len(self._states) == _MOST_STATES:
            raise _invalid("it is too large")
        self._states.append((test, following))
        return len(self._states) - 1

    def _build(self, part: _Part, then: int) -> int:
        """Returns the part's first state. The part's last states lead to `then`."""
        if isinstance(part, list):
            return self._add(None, [self._build_sequence(branch, then) for branch in part])
        if not isinstance(part, _Repeat):
            return self._add(part, [then])
        start = self._add(None, [then])
        if part.most is None:
            self._states[start][1].append(self._build(part.part, start))
        else:
            for _ in range(part.most - part.least):
                start = self._add(None, [self._build(part.part, start), then])
        return self._build_sequence([part.part] * part.least, start)

    def _build_sequence(self, parts: list[_Part], then: int) -> int:
        for part in reversed(parts):
            then = self._build(part, then)
        return then

    def is_found_in(self, text: bytes) -> bool:
        states, before = frozenset[int](), _EDGE
        for byte in text:
            if (following := self._step(states, before, byte)) is None:
                return True
            states, before = following, _LETTER if byte in _WORD else _OTHER
        return self._step(states, before, None) is None

    def _step(self, states: frozenset[int], before: int, byte: int | None) -> frozenset[int] | None:
        """Returns the states after the byte, or None if a match ends before the byte."""
        if (step := (states, before, byte)) not in self._steps:
            if self._remembered > _MOST_REMEMBERED_STATES:
                self._steps, self._remembered = {}, 0
            self._steps[step] = self._follow(states, before, byte)
            self._remembered += 1 + len(states)
        return self._steps[step]

    def _follow(self, states: frozenset[int], before: int, byte: int | None) -> frozenset[int] | None:
        place = before, _EDGE if byte is None else _LETTER if byte in _WORD else _OTHER
        waiting, seen, reached = [self._start, *states], set[int](), set[int]()
        while waiting:
            if (state := waiting.pop()) in seen:
                continue
            seen.add(state)
            test, following = self._states[state]
            if isinstance(test, frozenset):
                reached.update(following if byte in test else ())
            elif test is None or place in _ANCHORS[test]:
                waiting += following
        return None if 0 in seen else frozenset(reached)
