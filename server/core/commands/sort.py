"""Implements SORT and SORT_RO."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from server.core.algorithms._numbers import parse_float
from server.core.algorithms.partial_sort import sort_part
from server.core.arguments import Options, integer
from server.core.commands.hashes import read_hash
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error, wrong_type
from server.core.session import Session
from server.core.types.hash import Hash
from server.core.types.list import List
from server.core.types.set import Set
from server.core.types.sorted_set import SortedSet

_ITEMS_PER_LOGGED_PUSH = 1024


def _until_nul(text: bytes) -> bytes:
    """Redis treats patterns and the strings that it collates as C strings."""
    return text.partition(b"\0")[0]


class _Pattern:
    """A pattern is `#` for the element itself, `a*b` for a string, or `a*b->field` for a hash field."""

    def __init__(self, text: bytes) -> None:
        visible = _until_nul(text)
        star = visible.find(b"*")
        arrow = visible.find(b"->", star + 1, len(visible) - 1)
        self.is_element, self.names_keys = visible == b"#", star >= 0
        self._prefix, self._suffix = text[:star], text[star + 1 : arrow if arrow >= 0 else None]
        self._field = text[arrow + 2 :] if arrow >= 0 else None
        self._copies: dict[bytes, bytes] = {}  # Repeated elements share one copy of a bytearray.

    def look_up(self, c: Session, element: bytes) -> bytes | None:
        if not self.names_keys:
            return element if self.is_element else None
        key = self._prefix + element + self._suffix
        if self._field is not None and isinstance(c.db.peek(key), Hash):
            return read_hash(c, key, (self._field,)).get(self._field)
        value = c.db.read(key)
        if self._field is not None or not isinstance(value, bytes | bytearray):
            return None
        if isinstance(value, bytes):
            return value
        if key not in self._copies:
            self._copies[key] = bytes(value)
        return self._copies[key]


@dataclass
class _Request:
    sorts: bool = True
    descending: bool = False
    alpha: bool = False
    by: _Pattern | None = None
    gets: list[_Pattern] = field(default_factory=list)
    offset: int = 0
    count: int = -1
    destination: bytes | None = None

    def window(self, length: int) -> range:
        start = min(max(self.offset, 0), length)
        return range(start, length if self.count < 0 else min(start + self.count, length))


def _request(c: Session, name: str, key: bytes, arguments: Sequence[bytes]) -> _Request:
    request, options = _Request(), Options(arguments)
    for word in options:
        if word in (b"asc", b"desc"):
            request.descending = word == b"desc"
        elif word == b"alpha":
            request.alpha = True
        elif word == b"limit":
            request.offset, request.count = map(integer, options.operands(2))
        elif word == b"by":
            request.by = _Pattern(options.operand())
            request.sorts &= request.by.names_keys
        elif word == b"get":
            request.gets.append(_Pattern(options.operand()))
        elif word == b"store" and name == "sort":
            request.destination = options.operand()
        else:
            raise syntax_error()
    option = "BY" if request.by and request.by.names_keys else "GET" if request.gets else None
    if option and not c.may_read_any_key(name, (key, *arguments)):
        raise ReplyError(f"{option} option of SORT denied due to insufficient ACL permissions.")
    return request


@command("sort_ro")
def sort_ro(c: Session, key: bytes, *arguments: bytes) -> Reply:
    return _results(c, key, _request(c, "sort_ro", key, arguments))


@command("sort")
def sort(c: Session, key: bytes, *arguments: bytes) -> Reply:
    request = _request(c, "sort", key, arguments)
    results = _results(c, key, request)
    if (destination := request.destination) is None:
        return results
    items, changes = [result or b"" for result in results], c.shared.changes
    c.db.replace(destination, List.from_value(items))
    if c.shared.changes != changes:
        c.shared.changes = changes + (len(items) or 1)
        # The result is logged instead of the command, because Redis orders ties by its hash table, and its
        # SORT can fail on a stale errno.
        c.log_as(b"DEL", destination)
        for at in range(0, len(items), _ITEMS_PER_LOGGED_PUSH):
            c.log_as(b"RPUSH", destination, *items[at : at + _ITEMS_PER_LOGGED_PUSH])
    return len(items)


def _results(c: Session, key: bytes, request: _Request) -> Sequence[bytes | None]:
    if (source := c.db.read(key)) is None:
        return []
    if not isinstance(source, List | Set | SortedSet):
        raise wrong_type()
    if isinstance(source, SortedSet):
        source.expect(sys.maxsize)  # Redis converts it to a skiplist, which OBJECT ENCODING and ZSCAN show.
    elements = _sorted(c, _elements(source), request) if request.sorts else _unsorted(c, source, request)
    if not request.gets:
        return elements
    return [pattern.look_up(c, element) for element in elements for pattern in request.gets]


def _elements(source: List | Set | SortedSet) -> list[bytes]:
    return source.to_value() if isinstance(source, List) else source.in_order()


def _unsorted(c: Session, source: List | Set | SortedSet, request: _Request) -> list[bytes]:
    if isinstance(source, Set):
        members = source.in_order()
        # A set has no lasting order of its own.
        if request.destination is not None or c.engine.running is not None:
            members.sort(reverse=request.descending)
        return _part(members, request.window(len(members)))
    length = len(source)
    window = request.window(length)
    if request.descending:
        window = range(length - window.stop, length - window.start)
    found = source.between(window) if isinstance(source, List) else [item for _, item in source.walk(window)]
    return found[::-1] if request.descending else found


def _part(elements: list[bytes], window: range) -> list[bytes]:
    return elements[window.start : window.stop]


def _sorted(c: Session, elements: list[bytes], request: _Request) -> list[bytes]:
    by, window = request.by, request.window(len(elements))
    weights: Sequence[bytes | None] = elements if by is None else [by.look_up(c, item) for item in elements]
    if not request.alpha:
        scores = {weight: _score(weight) for weight in set(weights)}
        scored = sorted(zip(map(scores.get, weights), elements, strict=True), reverse=request.descending)
        return _part([element for _, element in scored], window)
    ranks = _ranks(weights, request)
    ranked = [(ranks[weight], element) for weight, element in zip(weights, elements, strict=True)]
    if by is not None and len(window) < len(elements):
        sort_part(ranked, window)
    else:
        ranked.sort(key=itemgetter(0))
    return _part([element for _, element in ranked], window)


def _ranks(weights: Sequence[bytes | None], request: _Request) -> dict[bytes | None, int]:
    """Returns a number for each weight, in sort order. A missing weight comes before all others."""
    collated = _until_nul if request.destination is None else bytes
    texts = {weight: collated(weight) for weight in set(weights) if weight is not None}
    step = -1 if request.descending else 1
    places = {text: step * place for place, text in enumerate(sorted(set(texts.values())), 1)}
    return {None: 0, **{weight: places[text] for weight, text in texts.items()}}


def _score(weight: bytes | None) -> float:
    if not (text := _until_nul(weight or b"")):
        return 0
    # Unlike in an argument, leading space is allowed, and a number too small for full precision is not.
    score = parse_float(text.lstrip())
    if score is None or 0 < abs(score) < sys.float_info.min:
        raise ReplyError("One or more scores can't be converted into double")
    return score
