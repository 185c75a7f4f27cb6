"""Implements INCREX, which increments within bounds and can also set the key's TTL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from server.core.algorithms._numbers import Extended
from server.core.arguments import INT64_MAX, INT64_MIN, Options, integer
from server.core.commands.strings import EXPIRY_OPTIONS, chosen_deadline
from server.core.registry import command
from server.core.replies import DoubleText, Reply, ReplyError, syntax_error
from server.core.session import Session

_Number = TypeVar("_Number", int, Extended)

_FLAGS = (b"saturate", b"enx", b"persist")
_WITH_OPERAND = (b"byint", b"byfloat", b"lbound", b"ubound", *EXPIRY_OPTIONS)
_EXCLUSIVE = ({b"byint", b"byfloat"}, {b"persist", *EXPIRY_OPTIONS}, {b"persist", b"enx"})


@dataclass(slots=True)
class _Increment(Generic[_Number]):
    amount: _Number
    lowest: _Number
    highest: _Number

    def __post_init__(self) -> None:
        if self.lowest > self.highest:
            raise ReplyError("LBOUND can't be greater than UBOUND")

    def applied_to(self, old: _Number, *, saturates: bool) -> _Number | None:
        total = old + self.amount
        if total < self.lowest or total > self.highest:
            return min(max(total, self.lowest), self.highest) if saturates else None
        return total


def _whole(text: bytes, what: str) -> int:
    return integer(text, f"{what} is not an integer or out of range")


def _fractional(text: bytes, what: str) -> Extended:
    try:
        return Extended(text)
    except ValueError:
        raise ReplyError(f"{what} is not a valid float") from None


def _options(arguments: Sequence[bytes]) -> dict[bytes, bytes]:
    chosen: dict[bytes, bytes] = {}
    options = Options(arguments)
    for word in options:
        clashes = word in chosen or any(word in each and not each.isdisjoint(chosen) for each in _EXCLUSIVE)
        if clashes or word not in (*_FLAGS, *_WITH_OPERAND):
            raise syntax_error()
        chosen[word] = b"" if word in _FLAGS else options.operand()
        if word == b"byint":
            _whole(chosen[word], "Increment")
        elif word == b"byfloat" and not _fractional(chosen[word], "Increment").is_finite:
            raise ReplyError("BYFLOAT increment cannot be Infinity")
    return chosen


def _deadline(c: Session, chosen: dict[bytes, bytes]) -> int | None:
    if b"enx" in chosen and chosen.keys().isdisjoint(EXPIRY_OPTIONS):
        raise ReplyError("ENX flag requires an expiration")
    return chosen_deadline(c, chosen, "increx")


def _by_integer(c: Session, key: bytes, chosen: dict[bytes, bytes]) -> Reply:
    increment = _Increment(
        int(chosen.get(b"byint", 1)),
        _whole(chosen[b"lbound"], "LBOUND") if b"lbound" in chosen else INT64_MIN,
        _whole(chosen[b"ubound"], "UBOUND") if b"ubound" in chosen else INT64_MAX,
    )
    deadline = _deadline(c, chosen)
    old = 0 if (value := c.db.fetch(key, bytes)) is None else integer(value)
    if (new := increment.applied_to(old, saturates=b"saturate" in chosen)) is None:
        return old, 0
    if not INT64_MIN <= new - old <= INT64_MAX:
        raise ReplyError("applied increment would overflow")
    _store(c, key, b"%d" % new, chosen, deadline)
    return new, new - old


def _by_float(c: Session, key: bytes, chosen: dict[bytes, bytes]) -> Reply:
    increment = _Increment(
        Extended(chosen[b"byfloat"]),
        _fractional(chosen[b"lbound"], "LBOUND") if b"lbound" in chosen else -Extended.largest(),
        _fractional(chosen[b"ubound"], "UBOUND") if b"ubound" in chosen else Extended.largest(),
    )
    deadline = _deadline(c, chosen)
    old = _fractional(b"0" if (value := c.db.fetch(key, bytes)) is None else bytes(value), "value")
    if not old.is_finite:
        raise ReplyError("value cannot be Infinity")
    if (new := increment.applied_to(old, saturates=b"saturate" in chosen)) is None:
        return DoubleText(old.to_17_places()), DoubleText(b"0")
    if not (new - old).is_finite:
        raise ReplyError("applied increment would be Infinity")
    _store(c, key, text := new.to_17_places(), chosen, deadline)
    return DoubleText(text), DoubleText((new - old).to_17_places())


def _store(c: Session, key: bytes, text: bytes, chosen: dict[bytes, bytes], deadline: int | None) -> None:
    if b"persist" in chosen:
        c.db.put(key, text)
        c.log_as(b"SET", key, text)
    elif deadline is None or (b"enx" in chosen and c.db.deadline(key) is not None):
        c.db.changed(key, text)
        c.log_as(b"SET", key, text, b"KEEPTTL")
    elif not c.has_passed(deadline):
        c.db.put(key, text, deadline)
        c.log_as(b"SET", key, text, b"PXAT", deadline)
    elif c.db.remove(key) is not None:
        c.log_as(b"DEL", key)


@command("increx")
def increx(c: Session, key: bytes, *arguments: bytes) -> Reply:
    chosen = _options(arguments)
    return (_by_float if b"byfloat" in chosen else _by_integer)(c, key, chosen)
