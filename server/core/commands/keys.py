"""Implements the commands that work on keys of any type."""

from itertools import count

from server.core.arguments import Options, bounded, matching
from server.core.commands import _common
from server.core.commands.scanning import stumble_on
from server.core.keyspace.database import Database
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, Status, syntax_error
from server.core.session import Session
from server.core.types.base import Collection
from server.core.types.kinds import encoding, type_name

_DRAWS_ON_A_REPLICA = 100  # A replica keeps expired keys, and may have no others.
_INT32_RANGE = (-(1 << 31), (1 << 31) - 1)
_SWITCHING_POLICIES = (
    "Please note that when switching between policies at runtime LRU and LFU data "
    "will take some time to adjust."
)


def database(c: Session, number: bytes, complaint: str | None = None) -> Database:
    return database_at(c, database_number(number, complaint))


def database_number(text: bytes, complaint: str | None = None) -> int:
    return bounded(text, *_INT32_RANGE, complaint=complaint)


def database_at(c: Session, number: int) -> Database:
    if not 0 <= number < len(c.engine.databases):
        raise ReplyError("DB index is out of range")
    return c.engine.databases[number]


delete = command("del", "unlink")(_common.delete)


@command("exists")
def exists(c: Session, *keys: bytes) -> Reply:
    return sum(c.db.look(key) is not None for key in keys)


@command("touch")
def touch(c: Session, *keys: bytes) -> Reply:
    touches, c.shared.touches = c.shared.touches, True  # TOUCH overrides CLIENT NO-TOUCH.
    found = sum(c.db.read(key) is not None for key in keys)
    c.shared.touches = touches
    return found


@command("type")
def type_(c: Session, key: bytes) -> Reply:
    value = c.db.look(key)
    return Status(b"none" if value is None else type_name(value))


@command("keys")
def keys(c: Session, pattern: bytes) -> Reply:
    found = matching(pattern, c.db.keys.keys())
    return [key for key in found if not c.db.is_overdue(key)] if c.db.keys.timed else found


@command("randomkey")
def randomkey(c: Session) -> Reply:
    draws = count()
    while size := len(c.db.keys):
        key = c.db.keys.key_at(c.engine.chance.randrange(size))
        if stumble_on(c, key) is not None or (c.engine.keeps_expired and next(draws) > _DRAWS_ON_A_REPLICA):
            return key
    return None


def _transfer(source: Database, key: bytes, destination: Database, new_key: bytes) -> None:
    deadline, usage = source.deadline(key), source.usage(key)
    value = source.remove(key)
    assert value is not None
    try:
        destination.put(new_key, value, deadline)
    except MemoryError:
        if destination.keys.get(new_key) is not value:
            source.put(key, value, deadline)
        raise
    destination.set_usage(new_key, *usage)
    source.shared.changes -= 1  # The two steps are one change.


def _rename(c: Session, key: bytes, new_key: bytes, *, replaces: bool) -> bool:
    if c.db.fetch(key) is None:
        raise ReplyError("no such key")
    if renames := key != new_key and (replaces or c.db.fetch(new_key) is None):
        _transfer(c.db, key, c.db, new_key)
    return renames


@command("rename")
def rename(c: Session, key: bytes, new_key: bytes) -> Reply:
    _rename(c, key, new_key, replaces=True)
    return OK


@command("renamenx")
def renamenx(c: Session, key: bytes, new_key: bytes) -> Reply:
    return _rename(c, key, new_key, replaces=False)


@command("move")
def move(c: Session, key: bytes, number: bytes) -> Reply:
    if (destination := database(c, number)) is c.db:
        raise ReplyError("source and destination objects are the same")
    if moves := c.db.fetch(key) is not None and destination.fetch(key) is None:
        _transfer(c.db, key, destination, key)
    return moves


@command("copy")
def copy(c: Session, key: bytes, new_key: bytes, *arguments: bytes) -> Reply:
    destination, replaces, options = c.db, False, Options(arguments)
    for word in options:
        if word == b"db":
            destination = database(c, options.operand())
        elif word == b"replace":
            replaces = True
        else:
            raise syntax_error()
    if destination is c.db and key == new_key:
        raise ReplyError("source and destination objects are the same")
    if (value := c.db.read(key)) is None or (destination.fetch(new_key) is not None and not replaces):
        return 0
    destination.put(new_key, value.copy() if isinstance(value, Collection) else value[:], c.db.deadline(key))
    return 1


@command("object|encoding")
def object_encoding(c: Session, key: bytes) -> Reply:
    return None if (value := c.db.look(key)) is None else encoding(value)


@command("object|refcount")
def object_refcount(c: Session, key: bytes) -> Reply:
    return None if c.db.look(key) is None else 1


@command("object|idletime")
def object_idletime(c: Session, key: bytes) -> Reply:
    if c.db.look(key) is None:
        return None
    if c.shared.counts_uses:
        raise ReplyError(f"An LFU maxmemory policy is selected, idle time not tracked. {_SWITCHING_POLICIES}")
    return c.db.usage(key)[0] // 1000


@command("object|freq")
def object_freq(c: Session, key: bytes) -> Reply:
    if c.db.look(key) is None:
        return None
    if not c.shared.counts_uses:
        cause = "An LFU maxmemory policy is not selected, access frequency not tracked."
        raise ReplyError(f"{cause} {_SWITCHING_POLICIES}")
    return c.db.usage(key)[1]


@command("memory|usage")
def memory_usage(c: Session, key: bytes, *arguments: bytes) -> Reply:
    options = Options(arguments)
    for word in options:
        if word != b"samples" or bounded(options.operand(), -(1 << 63)) < 0:
            raise syntax_error()
    if c.engine.is_frozen:  # Its readers ask about the data, and not about how tightly we have it packed.
        c.db.peek(key)
    return c.db.weight_of(key) if key in c.db.keys else None  # An expired key still takes memory.
