"""Puts an RDB into an engine."""

from collections.abc import Callable

from rdbkit.errors import Unsupported
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read.reader import Reader
from rdbkit.values import Function
from server.core.engine import Engine
from server.core.keyspace.database import Database
from server.core.lua.libraries import Library
from server.persistence._loader import Loader


def load_rdb(
    engine: Engine,
    reader: Reader,
    ledger: Ledger,
    database: Callable[[int], Database] | None = None,
) -> Loader:
    """`ledger` learns what an engine has no place for. `database` is asked for one that is not there."""
    loader = Loader(engine.databases, database or _missing_database, ledger)
    ledger.add(reader.visit(loader).uncarried.losses)
    for record in loader.extras:
        if isinstance(record, Function):
            engine.libraries[record.library] = Library.of(record)
        else:
            engine.module_data.append(record)
    return loader


def _missing_database(number: int) -> Database:
    raise Unsupported(f"the key is in database {number}", hint=f"Set `databases {number + 1}` or more.")
