"""Detects SWAPDB during a scan, which would continue in one database with the cursor of another."""

from collections.abc import Sequence

from rdbkit.client.connection import Connection
from rdbkit.client.databases import databases_in_use

_WITNESSES = 100


class SwapWatch:
    """If INFO is denied, this watches some keys of each database.

    The constructor leaves database 0 selected.
    """

    def __init__(self, connection: Connection, databases: Sequence[int]) -> None:
        self._swaps, self._witnesses = _count_swaps(connection), dict[int, list[bytes]]()
        if self._swaps is None:
            for db in databases:
                if db:
                    connection.require("SELECT", db)
                self._witnesses[db] = _some_keys(connection)
            if any(databases):
                connection.require("SELECT", 0)

    def has_seen_one(self, connection: Connection) -> bool:
        if self._swaps is not None:
            return _count_swaps(connection) not in (self._swaps, "")
        for db, keys in self._witnesses.items():
            if keys and _held(connection, db, keys) * 2 <= len(keys):
                connection.call("SELECT", 0)
                if any(
                    _held(connection, each, keys) * 2 > len(keys) for each in databases_in_use(connection)
                ):
                    return True
        return False


def _count_swaps(connection: Connection) -> str | None:
    statistics = connection.info("commandstats")
    return statistics.get("cmdstat_swapdb", "").partition(",")[0] if statistics else None


def _some_keys(connection: Connection) -> list[bytes]:
    cursor, keys = None, list[bytes]()
    while cursor != b"0" and not keys:
        cursor, keys = connection.require("SCAN", cursor or 0, "COUNT", _WITNESSES)
    return keys


def _held(connection: Connection, db: int, keys: list[bytes]) -> int:
    """Counts the keys that exist, with PTTL, which a scan needs anyway.

    If the server refuses SELECT, only one database is open to us.
    """
    replies = connection.call_all([("SELECT", db), *(("PTTL", key) for key in keys)])
    return sum(each != -2 for each in replies[1:])
