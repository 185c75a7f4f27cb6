"""Implements ARINFO, and the commands that read through a range of an array."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import islice

from server.core.algorithms._numbers import Extended
from server.core.algorithms.regular_expressions import Expression
from server.core.arguments import Options, integer, matching
from server.core.commands.arrays import array_index, read_array
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error, unsigned, wrong_arity
from server.core.session import Session
from server.core.types.array import LAST_INDEX, Array

_PREDICATES = (b"exact", b"match", b"glob", b"re")
_MOST_PREDICATES = 250
_LONGEST_EXPRESSION = 2048
_BITWISE = {b"and": operator.and_, b"or": operator.or_, b"xor": operator.xor}
_ARITHMETIC: dict[bytes, Callable[[Extended, Extended], Extended]] = {
    b"sum": operator.add,
    b"min": min,
    b"max": max,
}
_SLICE_SIZE = 4096
_STORAGE_DETAILS = ("avg-dense-size", "avg-dense-fill", "avg-sparse-size")


def _limit(text: bytes) -> int:
    if (limit := integer(text)) <= 0:
        raise ReplyError("LIMIT must be positive")
    return limit


def _with_items(array: Array, indexes: Iterable[int]) -> Reply:
    return [(unsigned(index), array.items[index]) for index in indexes]


@command("arscan")
def arscan(c: Session, key: bytes, first: bytes, last: bytes, *arguments: bytes) -> Reply:
    start, end = array_index(first), array_index(last)
    if len(arguments) not in (0, 2):
        raise wrong_arity("arscan")
    if arguments and arguments[0].lower() != b"limit":
        raise syntax_error()
    limit = _limit(arguments[1]) if arguments else None
    array = read_array(c, key)
    return _with_items(array, islice(array.between(start, end), limit))


class _Search:
    def __init__(self, arguments: Sequence[bytes]) -> None:
        self.limit: int | None = None
        self.with_items = self._ignores_case = self._needs_all = False
        predicates: list[tuple[bytes, bytes]] = []
        options = Options(arguments)
        for word in options:
            if word in _PREDICATES:
                predicates.append((word, options.operand()))
                if len(predicates) > _MOST_PREDICATES:
                    raise ReplyError(f"too many predicates, maximum is {_MOST_PREDICATES}")
                if word == b"re" and len(options.latest) > _LONGEST_EXPRESSION:
                    raise ReplyError(
                        f"regular expression is too long, maximum is {_LONGEST_EXPRESSION} bytes"
                    )
            elif word == b"limit":
                self.limit = _limit(options.operand())
            elif word in (b"and", b"or"):
                self._needs_all = word == b"and"
            elif word == b"withvalues":
                self.with_items = True
            elif word == b"nocase":
                self._ignores_case = True
            else:
                raise syntax_error()
        if not predicates:
            raise syntax_error()
        self._tests = [self._test(kind, pattern) for kind, pattern in predicates]

    def _test(self, kind: bytes, pattern: bytes) -> Callable[[bytes], bool]:
        if kind == b"re":
            return Expression(pattern, ignores_case=self._ignores_case).is_found_in
        pattern = pattern.lower() if self._ignores_case else pattern
        if kind == b"glob":
            # An empty item does not even match `*`.
            return lambda item: bool(matching(pattern, [item])) if item else not pattern
        return partial(operator.eq, pattern) if kind == b"exact" else lambda item: pattern in item

    def accepts(self, item: bytes) -> bool:
        item = item.lower() if self._ignores_case else item
        return (all if self._needs_all else any)(test(item) for test in self._tests)


@command("argrep")
def argrep(c: Session, key: bytes, first: bytes, last: bytes, *arguments: bytes) -> Reply:
    ends = [None if text == b"+" else 0 if text == b"-" else array_index(text) for text in (first, last)]
    search, array = _Search(arguments), read_array(c, key)
    indexes = array.between(*(array.length - 1 if end is None else end for end in ends))
    found = islice((index for index in indexes if search.accepts(array.items[index])), search.limit)
    return _with_items(array, found) if search.with_items else list(map(unsigned, found))


def _numbers(items: Iterable[bytes]) -> Iterator[Extended]:
    for item in items:
        with suppress(ValueError):
            yield Extended(item)


@command("arop")
def arop(c: Session, key: bytes, first: bytes, last: bytes, word: bytes, *arguments: bytes) -> Reply:
    start, end, operation = array_index(first), array_index(last), word.lower()
    if operation not in (*_BITWISE, *_ARITHMETIC, b"match", b"used"):
        raise ReplyError("unknown operation")
    if operation == b"match" and len(arguments) != 1:
        raise ReplyError("MATCH requires a value argument")
    if operation != b"match" and arguments:
        raise wrong_arity("arop")
    array = read_array(c, key)
    items = map(array.items.__getitem__, array.between(start, end))
    if operation in _BITWISE:
        parts = [part for part in map(Extended.whole_part, _numbers(items)) if part is not None]
        return reduce(_BITWISE[operation], parts) if parts else None
    if operation in _ARITHMETIC:
        numbers = list(_numbers(items))
        return reduce(_ARITHMETIC[operation], numbers).to_17_digits() if numbers else None
    return sum(operation == b"used" or item == arguments[0] for item in items)


@command("arinfo")
def arinfo(c: Session, key: bytes, *arguments: bytes) -> Reply:
    """The fields about slices are 0, since this server has no slices."""
    if [word.lower() for word in arguments] not in ([], [b"full"]):
        raise syntax_error()
    if (array := c.db.read(key, Array)) is None:
        raise ReplyError("no such key")
    fields: dict[str, Reply] = {
        "count": len(array.items),
        "len": unsigned(array.length),
        "next-insert-index": unsigned(0 if array.next_index > LAST_INDEX else array.next_index),
        **dict.fromkeys(("slices", "directory-size", "super-dir-entries"), 0),
        "slice-size": _SLICE_SIZE,
    }
    if arguments:
        fields |= {"dense-slices": 0, "sparse-slices": 0, **dict.fromkeys(_STORAGE_DETAILS, 0.0)}
    return fields
