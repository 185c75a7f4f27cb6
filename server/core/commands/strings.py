from collections.abc import Sequence
from functools import partial

from server.core.algorithms._numbers import add_decimals
from server.core.arguments import INT32_MAX, INT64_MAX, INT64_MIN, Options, bounded, integer, pairs
from server.core.commands import _common
from server.core.commands.comparisons import COMPARISONS, holds
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, syntax_error, wrong_arity
from server.core.session import Session

EXPIRY_OPTIONS = (b"ex", b"px", b"exat", b"pxat")

_SET_FLAGS = {b"nx": 0, b"xx": 0, b"get": 1, b"keepttl": 2} | dict.fromkeys(COMPARISONS, 3)
_WITH_OPERAND = COMPARISONS.union(EXPIRY_OPTIONS)


def check_length(c: Session, length: int) -> None:
    if length > c.engine.max_string_bytes:
        raise ReplyError("string exceeds maximum allowed size (proto-max-bulk-len)")


def editable(value: bytes | None, length: int = 0) -> bytearray:
    """Returns the string as a bytearray, padded with zeros up to `length`."""
    data = value if isinstance(value, bytearray) else bytearray(value or b"")
    if len(data) < length:
        data += bytes(length - len(data))
    return data


def _whole(value: bytes | None) -> bytes | None:
    return value if value is None else bytes(value)


def _set_with_options(c: Session, key: bytes, value: bytes, arguments: Sequence[bytes]) -> Reply:
    if len(arguments) == 2 and (unit := arguments[0].lower()) in EXPIRY_OPTIONS:
        return _put_expiring(c, key, value, chosen_deadline(c, {unit: arguments[1]}, "set"))
    chosen = expiry_options(arguments, _SET_FLAGS)
    deadline = chosen_deadline(c, chosen, "set")
    old = _whole(c.db.read(key, bytes)) if b"get" in chosen else None
    exists = c.db.probe(key) is not None
    if (b"nx" if exists else b"xx") in chosen:
        return old
    if not COMPARISONS.isdisjoint(chosen):
        (word,) = COMPARISONS.intersection(chosen)
        if not holds(word, chosen[word], c.db.fetch(key, bytes)):
            return old
        arguments = (b"KEEPTTL",) if b"keepttl" in chosen else ()  # Every server can replay this.
    if deadline is not None:
        _put_expiring(c, key, value, deadline)
    else:
        c.db.put(key, value, c.db.deadline(key) if b"keepttl" in chosen else None)
        c.log_as(b"SET", key, value, *(word for word in arguments if word.lower() != b"get"))
    return old if b"get" in chosen else OK


get = command("get")(_common.get)
command("set")(partial(_common.set_, _set_with_options))


def expiry_options(arguments: Sequence[bytes], flags: dict[bytes, int]) -> dict[bytes, bytes]:
    """Flags with the same number exclude each other, and number 2 excludes the expiry options too."""
    groups = flags | dict.fromkeys(EXPIRY_OPTIONS, 2)
    chosen: dict[bytes, bytes] = {}
    options = Options(arguments)
    for word in options:
        if word not in groups or any(other != word and groups[other] == groups[word] for other in chosen):
            raise syntax_error()
        # Redis accepts these options only in the other order.
        if word in COMPARISONS and (b"nx" in chosen or b"xx" in chosen):
            raise syntax_error()
        chosen[word] = options.operand() if word in _WITH_OPERAND else b""
    return chosen


def chosen_deadline(c: Session, chosen: dict[bytes, bytes], name: str) -> int | None:
    for word in chosen.keys() & EXPIRY_OPTIONS:
        amount = integer(chosen[word])
        deadline = amount * (1 if word.startswith(b"p") else 1000) + (0 if word.endswith(b"at") else c.now_ms)
        if amount <= 0 or deadline > INT64_MAX:
            raise ReplyError(f"invalid expire time in '{name}' command")
        return deadline
    return None


def _put_expiring(c: Session, key: bytes, value: bytes, deadline: int | None) -> Reply:
    assert deadline is not None
    c.db.put(key, value, deadline)
    c.log_as(b"SET", key, value, b"PXAT", deadline)
    return OK


@command("setex")
def setex(c: Session, key: bytes, seconds: bytes, value: bytes) -> Reply:
    return _put_expiring(c, key, value, chosen_deadline(c, {b"ex": seconds}, "setex"))


@command("psetex")
def psetex(c: Session, key: bytes, milliseconds: bytes, value: bytes) -> Reply:
    return _put_expiring(c, key, value, chosen_deadline(c, {b"px": milliseconds}, "psetex"))


@command("setnx")
def setnx(c: Session, key: bytes, value: bytes) -> Reply:
    if is_new := c.db.fetch(key) is None:
        c.db.put(key, value)
    return is_new


@command("getset")
def getset(c: Session, key: bytes, value: bytes) -> Reply:
    old = get(c, key)
    c.db.put(key, value)
    c.log_as(b"SET", key, value)
    return old


@command("getdel")
def getdel(c: Session, key: bytes) -> Reply:
    if (old := get(c, key)) is not None:
        c.db.remove(key)
        c.log_as(b"DEL", key)
    return old


@command("getex")
def getex(c: Session, key: bytes, *arguments: bytes) -> Reply:
    chosen = expiry_options(arguments, {b"persist": 2})
    if (value := get(c, key)) is None:
        return None
    if (deadline := chosen_deadline(c, chosen, "getex")) is not None:
        c.expire_at(key, deadline)
    elif chosen and c.db.deadline(key) is not None:
        c.db.set_deadline(key, None)
        c.log_as(b"PERSIST", key)
    return value


@command("mget")
def mget(c: Session, *keys: bytes) -> Reply:
    return [bytes(value) if isinstance(value, bytes | bytearray) else None for value in map(c.db.read, keys)]


@command("mset")
def mset(c: Session, *arguments: bytes) -> Reply:
    if len(arguments) % 2:
        raise wrong_arity("mset")
    for key, value in pairs(arguments):
        c.db.put(key, value)
    return OK


@command("msetnx")
def msetnx(c: Session, *arguments: bytes) -> Reply:
    if len(arguments) % 2:
        raise wrong_arity("msetnx")
    if all_new := all(c.db.fetch(key) is None for key in arguments[::2]):
        mset(c, *arguments)
    return all_new


@command("msetex")
def msetex(c: Session, number: bytes, *arguments: bytes) -> Reply:
    if (end := 2 * bounded(number, 1, INT32_MAX, "invalid numkeys value")) > len(arguments):
        raise ReplyError("wrong number of key-value pairs")
    chosen = expiry_options(arguments[end:], {b"nx": 0, b"xx": 0, b"keepttl": 2})
    deadline, keeps = chosen_deadline(c, chosen, "msetex"), b"keepttl" in chosen
    if any((b"xx" if c.db.probe(key) is None else b"nx") in chosen for key in arguments[:end:2]):
        return 0
    for key, value in pairs(arguments[:end]):
        if deadline is not None:
            _put_expiring(c, key, value, deadline)
        else:
            c.db.put(key, value, c.db.deadline(key) if keeps else None)
            c.log_as(b"SET", key, value, *([b"KEEPTTL"] if keeps else []))
    return 1


@command("strlen")
def strlen(c: Session, key: bytes) -> Reply:
    return len(c.db.read(key, bytes) or b"")


@command("append")
def append(c: Session, key: bytes, more: bytes) -> Reply:
    if (value := c.db.fetch(key, bytes)) is None:
        c.db.put(key, more)
        return len(more)
    check_length(c, len(value) + len(more))
    data = editable(value)
    data += more
    c.db.changed(key, data)
    return len(data)


@command("getrange", "substr")
def getrange(c: Session, key: bytes, first: bytes, last: bytes) -> Reply:
    start, end = integer(first), integer(last)
    value = c.db.read(key, bytes) or b""
    if end < start < 0:
        return b""
    start, end = (max(index + len(value), 0) if index < 0 else index for index in (start, end))
    return bytes(value[start : end + 1])


@command("setrange")
def setrange(c: Session, key: bytes, position: bytes, part: bytes) -> Reply:
    if (offset := integer(position)) < 0:
        raise ReplyError("offset is out of range")
    value = c.db.fetch(key, bytes)
    if not part:
        return len(value or b"")
    check_length(c, offset + len(part))
    data = editable(value, offset + len(part))
    data[offset : offset + len(part)] = part
    c.db.changed(key, data)
    return len(data)


incr = command("incr")(_common.incr)


@command("decr")
def decr(c: Session, key: bytes) -> Reply:
    return incr(c, key, -1)


@command("incrby")
def incrby(c: Session, key: bytes, amount: bytes) -> Reply:
    return incr(c, key, integer(amount))


@command("decrby")
def decrby(c: Session, key: bytes, amount: bytes) -> Reply:
    if (number := integer(amount)) == INT64_MIN:
        if c.is_replaying:  # Redis 6.2 negates this number to itself.
            return incr(c, key, number)
        raise ReplyError("decrement would overflow")
    return incr(c, key, -number)


@command("incrbyfloat")
def incrbyfloat(c: Session, key: bytes, amount: bytes) -> Reply:
    value = c.db.fetch(key, bytes)
    try:
        total = add_decimals(b"0" if value is None else bytes(value), amount)
    except ValueError:
        raise ReplyError("value is not a valid float") from None
    if total is None:
        raise ReplyError("increment would produce NaN or Infinity")
    c.db.changed(key, total)
    c.log_as(b"SET", key, total, b"KEEPTTL")
    return total
