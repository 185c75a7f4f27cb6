from collections.abc import Sequence
from functools import partial

from server.core.algorithms._numbers import add_decimals, parse_extended
from server.core.arguments import INT64_MAX, INT64_MIN, bounded, integer
from server.core.commands import _common
from server.core.commands.scanning import FINISHED_SCAN, scan_cursor, scan_options
from server.core.registry import command
from server.core.replies import OK, Pairs, Reply, ReplyError, syntax_error, wrong_arity
from server.core.session import Session
from server.core.types import members
from server.core.types.hash import Hash

_EXPIRED_IN_PASSING = 20


def _alive(c: Session, key: bytes, value: Hash | None, names: Sequence[bytes] | None) -> Hash:
    """Returns the hash without its expired fields, or an empty hash for a missing key.

    If the command only uses the fields in `names`, most other expired fields are left for active expiry.
    """
    if value is not None and value.soonest_deadline is not None:
        if _is_overdue(c, value.soonest_deadline) and c.engine.keeps_expired:
            return _view(c, value, names)
        c.db.expire_fields(key, value, None if names is None else _EXPIRED_IN_PASSING)
        if names and _is_overdue(c, value.soonest_deadline):
            overdue = (name for name in names if _is_overdue(c, value.deadline(name)))
            c.db.note_expired_fields(key, value, [name for name in overdue if value.remove(name)])
        if value.is_gone():
            return Hash()
    return value or Hash()


def _view(c: Session, value: Hash, names: Sequence[bytes] | None) -> Hash:
    """Copies the unexpired fields, because the others may not be deleted yet."""
    view = Hash()
    for name in value if names is None else filter(value.__contains__, names):
        if not _is_overdue(c, deadline := value.deadline(name)):
            view.set(name, value[name])
            view.set_deadline(name, deadline)
    return view


def _is_overdue(c: Session, deadline: int | None) -> bool:
    return deadline is not None and deadline < c.now_ms and c.shared.expires


def read_hash(c: Session, key: bytes, names: Sequence[bytes] | None = None) -> Hash:
    return _alive(c, key, c.db.read(key, Hash), names)


def fetch_hash(c: Session, key: bytes, names: Sequence[bytes]) -> Hash:
    value = c.db.fetch(key, Hash)
    return value if value and value.soonest_deadline is None else _alive(c, key, value, names)


hset = command("hset")(partial(_common.hset, _alive))


@command("hmset")
def hmset(c: Session, key: bytes, *arguments: bytes) -> Reply:
    if len(arguments) % 2:
        raise wrong_arity("hmset")
    hset(c, key, *arguments)
    return OK


@command("hsetnx")
def hsetnx(c: Session, key: bytes, name: bytes, text: bytes) -> Reply:
    return 0 if name in fetch_hash(c, key, (name,)) else hset(c, key, name, text)


@command("hdel")
def hdel(c: Session, key: bytes, *names: bytes) -> Reply:
    value = fetch_hash(c, key, names)
    if removed := sum(map(value.remove, names)):
        c.db.changed(key, value, removed)
    return removed


@command("hget")
def hget(c: Session, key: bytes, name: bytes) -> Reply:
    return read_hash(c, key, (name,)).get(name)


@command("hmget")
def hmget(c: Session, key: bytes, *names: bytes) -> Reply:
    fields = read_hash(c, key, names)
    return [fields.get(name) for name in names]


@command("hexists")
def hexists(c: Session, key: bytes, name: bytes) -> Reply:
    return name in read_hash(c, key, (name,))


@command("hstrlen")
def hstrlen(c: Session, key: bytes, name: bytes) -> Reply:
    return len(read_hash(c, key, (name,)).get(name, b""))


@command("hlen")
def hlen(c: Session, key: bytes) -> Reply:
    return len(read_hash(c, key))


@command("hkeys")
def hkeys(c: Session, key: bytes) -> Reply:
    return read_hash(c, key).keys()


@command("hvals")
def hvals(c: Session, key: bytes) -> Reply:
    return read_hash(c, key).values()


@command("hgetall")
def hgetall(c: Session, key: bytes) -> Reply:
    return dict(read_hash(c, key).items())


@command("hincrby")
def hincrby(c: Session, key: bytes, name: bytes, amount: bytes) -> Reply:
    step, value = integer(amount), fetch_hash(c, key, (name,))
    total = integer(value.get(name, b"0"), "hash value is not an integer") + step
    if not INT64_MIN <= total <= INT64_MAX:
        raise ReplyError("increment or decrement would overflow")
    value.set(name, b"%d" % total)
    c.db.changed(key, value)
    return total


@command("hincrbyfloat")
def hincrbyfloat(c: Session, key: bytes, name: bytes, amount: bytes) -> Reply:
    if parse_extended(amount) is None:
        raise ReplyError("value is not a valid float")
    if add_decimals(b"0", amount) is None:
        raise ReplyError("value is NaN or Infinity")
    value = fetch_hash(c, key, (name,))
    try:
        total = add_decimals(value.get(name, b"0"), amount)
    except ValueError:
        raise ReplyError("hash value is not a float") from None
    if total is None:
        raise ReplyError("increment would produce NaN or Infinity")
    value.set(name, total)
    c.db.changed(key, value)
    c.log_as(b"HSET", key, name, total)
    if (deadline := value.deadline(name)) is not None:
        c.log_as(b"HPEXPIREAT", key, deadline, b"FIELDS", 1, name)
    return total


@command("hrandfield")
def hrandfield(c: Session, key: bytes, *arguments: bytes) -> Reply:
    count = bounded(arguments[0], -INT64_MAX) if arguments else 1
    if (with_values := len(arguments) > 1) and (len(arguments) > 2 or arguments[1].lower() != b"withvalues"):
        raise syntax_error()
    if with_values and abs(count) > INT64_MAX // 2:
        raise ReplyError("value is out of range")
    fields = read_hash(c, key)
    names = members.sample(fields, count, c.engine.chance)
    if not arguments:
        return next(iter(names), None)
    return Pairs((name, fields[name]) for name in names) if with_values else names


@command("hscan")
def hscan(c: Session, key: bytes, position: bytes, *arguments: bytes) -> Reply:
    cursor = scan_cursor(position)
    if not (fields := read_hash(c, key)):
        return FINISHED_SCAN
    options = scan_options(arguments, "hscan")
    cursor, names = fields.scan(cursor, options.count)
    names = options.chosen(names)
    return b"%d" % cursor, names if options.names_only else [
        each for name in names for each in (name, fields[name])
    ]
