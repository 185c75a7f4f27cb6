"""Implements union, intersection and difference of sorted sets. A plain set's scores all count as 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from typing import TypeAlias

from server.core.arguments import Options, integer, not_negative, real
from server.core.commands.sorted_sets import listing, store
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error, wrong_type
from server.core.session import Session
from server.core.types.members import common
from server.core.types.set import Set
from server.core.types.sorted_set import SortedSet

Scores: TypeAlias = SortedSet | Set  # A plain set maps its members to True, which is 1.


def _or_zero(score: float) -> float:
    return 0.0 if math.isnan(score) else score


def _sum(total: float, score: float) -> float:
    return _or_zero(total + score)


# min and max keep their first argument on a tie and against NaN, which is what Redis does.
_AGGREGATES: dict[bytes, Callable[[float, float], float]] = {
    b"sum": _sum,
    b"min": min,
    b"max": max,
    b"count": _sum,
}


@dataclass(slots=True)
class _Request:
    inputs: list[Scores]
    weights: list[float]
    aggregate: Callable[[float, float], float] = _sum
    ignores_scores: bool = False  # AGGREGATE COUNT adds up only the weights.
    with_scores: bool = False
    limit: int = 0

    def smallest_first(self) -> list[tuple[Scores, float]]:
        """The order also decides how a sum is rounded."""
        return sorted(zip(self.inputs, self.weights, strict=True), key=lambda pair: len(pair[0]))


def _input(c: Session, key: bytes) -> Scores:
    value = c.db.read(key)
    if isinstance(value, SortedSet | Set):
        return value
    if value is not None:
        raise wrong_type()
    return SortedSet()


def _parse(c: Session, name: str, arguments: Sequence[bytes], allowed: Sequence[bytes]) -> _Request:
    options = Options(arguments)
    if (count := integer(options.operand())) < 1:
        raise ReplyError(f"at least 1 input key is needed for '{name}' command")
    request = _Request([_input(c, key) for key in options.operands(count)], [1.0] * count)
    for word in options:
        if word not in allowed:
            raise syntax_error()
        if word == b"weights":
            request.weights = [real(text, "weight value is not a float") for text in options.operands(count)]
        elif word == b"aggregate":
            if (aggregate := _AGGREGATES.get(options.operand().lower())) is None:
                raise syntax_error()
            request.aggregate, request.ignores_scores = aggregate, options.latest.lower() == b"count"
        elif word == b"limit":
            request.limit = not_negative(options.operand(), "LIMIT can't be negative")
        else:
            request.with_scores = True
    return request


def _union(request: _Request) -> dict[bytes, float]:
    result: dict[bytes, float] = {}
    for scores, weight in request.smallest_first():
        for member, score in scores.items():
            weighted = _or_zero(weight if request.ignores_scores else score * weight)
            result[member] = request.aggregate(result[member], weighted) if member in result else weighted
    return result


def _intersection(request: _Request) -> dict[bytes, float]:
    (first, first_weight), *others = request.smallest_first()
    if request.ignores_scores:
        count = reduce(_sum, (weight for _, weight in others), first_weight)
        return dict.fromkeys(common(request.inputs), count)
    result = {member: _or_zero(first[member] * first_weight) for member in common(request.inputs)}
    for scores, weight in others:
        for member, total in result.items():
            result[member] = request.aggregate(total, scores[member] * weight)
    return result


def _difference(request: _Request) -> dict[bytes, float]:
    first, *others = request.inputs
    result = {member: float(score) for member, score in first.items()}
    for other in others:
        for member in list(other) if len(other) < len(result) else [*filter(other.__contains__, result)]:
            result.pop(member, None)
    return result


_WEIGHING = (b"weights", b"aggregate")
_OPERATIONS = {
    "zunion": (_union, _WEIGHING),
    "zinter": (_intersection, _WEIGHING),
    "zdiff": (_difference, ()),
}


def _combine(name: str, c: Session, *arguments: bytes) -> Reply:
    operation, allowed = _OPERATIONS[name]
    request = _parse(c, name, arguments, (*allowed, b"withscores"))
    result = operation(request)
    return listing(sorted(zip(result.values(), result, strict=True)), request.with_scores)


def _combine_into(name: str, c: Session, target: bytes, *arguments: bytes) -> Reply:
    operation, allowed = _OPERATIONS[name]
    return store(c, target, SortedSet.of(operation(_parse(c, f"{name}store", arguments, allowed))))


for _name in _OPERATIONS:
    command(_name)(partial(_combine, _name))
    command(f"{_name}store")(partial(_combine_into, _name))


@command("zintercard")
def zintercard(c: Session, *arguments: bytes) -> Reply:
    request = _parse(c, "zintercard", arguments, (b"limit",))
    return sum(1 for _ in islice(common(request.inputs), request.limit or None))
