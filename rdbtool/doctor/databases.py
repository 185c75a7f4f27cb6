"""Works out what to do with keys in databases that the server lacks."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from rdbkit.aof.log import Log
from rdbkit.kernels._fingerprints import FingerprintSet
from rdbkit.protocol.reach import KeyName
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.doctor import fixes
from rdbtool.doctor.fixes import Fixes
from rdbtool.doctor.holdings import Holding
from rdbtool.doctor.setup import Setup

Names: TypeAlias = Callable[[], Iterator[KeyName]]


def names_in(reader: Reader) -> Iterator[KeyName]:
    return ((each.db, each.key) for batch in reader.batches() for each in batch if isinstance(each, Record))


def names_in_log(log: Log) -> Iterator[KeyName]:
    """Yields each key that the AOF has written, as often as it has."""
    for index, part in enumerate(log.parts):
        if part.has_preamble:
            yield from names_in(part.preamble())
        for _ in (scanner := log.commands(index)):
            yield from ((scanner.db, key) for key in scanner.written_keys())


def too_few_databases(
    holding: Holding, names: Names, setup: Setup, fix: Fixes
) -> tuple[str, tuple[str, ...]]:
    """Returns a message, and the command that raises the number if there is one."""
    settings, target = setup.settings, setup.release.target
    used = {db for db, _ in names()}
    highest, number = max(used | {settings.databases}), counted(settings.databases, "database")
    message = f"{holding.path.name} uses database {highest}, but the server has {number}"
    if settings.is_cluster and not (target.family == "valkey" and target.release >= (9, 0)):
        return f"{message}, as a cluster node. {_renumber(holding, names, used, settings.databases)}", ()
    directive = "cluster-databases" if settings.is_cluster else "databases"
    message += f". It needs `{directive} {highest + 1}`."
    if raised := fix.set_directives([directive, str(highest + 1)]):
        holding.needed_settings = raised
        return message, raised
    return f"{message} {_renumber(holding, names, used, settings.databases)}", ()


def _renumber(holding: Holding, names: Names, used: set[int], databases: int) -> str:
    """Makes a conversion fit the keys into fewer databases, and returns a sentence on how."""
    free = (db for db in range(databases) if db not in used)
    moves = {db: next(free, 0) for db in sorted(used) if db >= databases}
    if _would_collide(names, moves):
        holding.writing_flags += fixes.keeping_databases(sorted(used - moves.keys()) or [0])
        return "The command installs the data without the higher databases, since their keys' names clash."
    holding.writing_flags += fixes.moving_databases(moves)
    return "The command moves " + ", ".join(f"database {old} to {new}" for old, new in moves.items()) + "."


def _would_collide(names: Names, moves: dict[int, int]) -> bool:
    before, after = FingerprintSet(), FingerprintSet()
    return 0 in moves.values() and any(
        before.add(db, key) and not after.add(moves.get(db, db), key) for db, key in names()
    )
