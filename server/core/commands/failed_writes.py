"""Keeps the log true to the data when a write stops halfway, as it can when memory runs out."""

from collections.abc import Sequence
from typing import NoReturn

from rdbkit.protocol.reach import written_and_read
from rdbkit.rdb.read._packed import Packed
from server.core._dispatch import Command
from server.core.commands.payloads import payload_of
from server.core.keyspace.database import Database
from server.core.session import Session
from server.core.types.base import Collection


class _AccountedFor(MemoryError):
    """The handler has stored and logged what it did before memory ran out."""


def stop_short(c: Session, name: bytes, key: bytes, value: Collection, done: Sequence[bytes]) -> NoReturn:
    """Ends a command that has added only the items in `done`. That takes less memory than `account_for`."""
    if done:
        c.db.changed(key, value)
        c.log_as(name, key, *done)
    raise _AccountedFor


def account_for(c: Session, command: Command, argv: Sequence[bytes], error: Exception) -> None:
    """Logs the keys of a failed write as they are now. Failing that, it has the log start anew."""
    engine = c.engine
    engine.is_logged = True
    if not command.writes or isinstance(error, _AccountedFor):
        return
    try:
        written, _ = written_and_read(command.signature, argv, c.db.number)
        for number, key in dict.fromkeys(written):
            if 0 <= number < len(engine.databases):
                _restate(engine.databases[number], key, is_logged=engine.journal is not None)
    except Exception:
        written = []
    if not written and engine.on_lost_effects is not None:
        engine.on_lost_effects()


def _restate(db: Database, key: bytes, *, is_logged: bool) -> None:
    if isinstance(value := db.keys.get(key), Packed):  # No command has touched it.
        return
    if value is not None:
        db.changed(key, value)  # This weighs the value again, and removes it if it is empty.
    if is_logged and value is not None and key in db.keys:
        deadline = b"%d" % (db.deadline(key) or 0)
        db.engine.record(db, [b"RESTORE", key, deadline, payload_of(key, value), b"REPLACE", b"ABSTTL"])
    else:
        db.engine.record(db, [b"DEL", key])
