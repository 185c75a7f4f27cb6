"""Implements the commands on whole databases."""

from collections.abc import Iterable, Sequence

from server.core.commands.keys import database, database_at, database_number
from server.core.keyspace.database import Database
from server.core.registry import command
from server.core.replies import OK, Reply, syntax_error
from server.core.session import Session


def is_flush_mode(arguments: Sequence[bytes]) -> bool:
    return [word.lower() for word in arguments] in ([], [b"sync"], [b"async"])


@command("select")
def select(c: Session, number: bytes) -> Reply:
    c.db = database(c, number)
    return OK


@command("dbsize")
def dbsize(c: Session) -> Reply:
    return len(c.db.keys)


def _flush(c: Session, name: bytes, databases: Iterable[Database], mode: Sequence[bytes]) -> Reply:
    """In SYNC and ASYNC mode alike, the keys vanish at once and their memory is freed in steps."""
    if not is_flush_mode(mode):
        raise syntax_error()
    changes = c.shared.changes
    for db in databases:
        db.notify_all()
        c.shared.changes += len(db.keys)
        c.engine.discarded += filter(len, db.detach())
    c.engine.announce_sweep()
    if c.shared.changes == changes:  # A replica may have keys of its own.
        c.log_as(name, *mode)
    return OK


@command("flushdb")
def flushdb(c: Session, *mode: bytes) -> Reply:
    return _flush(c, b"FLUSHDB", [c.db], mode)


@command("flushall")
def flushall(c: Session, *mode: bytes) -> Reply:
    _flush(c, b"FLUSHALL", c.engine.databases, mode)
    if c.engine.on_flush_all is not None and not c.is_replaying:
        c.engine.on_flush_all(c)
    return OK


@command("swapdb")
def swapdb(c: Session, first: bytes, second: bytes) -> Reply:
    numbers = (
        database_number(first, "invalid first DB index"),
        database_number(second, "invalid second DB index"),
    )
    a, b = (database_at(c, number) for number in numbers)
    if a is not b:
        a.notify_all(b)
        b.notify_all(a)
        a.exchange(b)
    c.engine.announce_sweep()
    c.shared.changes += 1
    return OK
