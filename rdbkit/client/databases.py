"""Finds the databases of a server that hold keys, without assuming how many it has."""

import re
from bisect import bisect_left

from rdbkit.client.connection import Connection, is_error
from rdbkit.errors import Unsupported

_HIGHEST_INDEX = 2**31 - 1
_ASKED_AT_ONCE = 500
_NO_SUCH_DATABASE = re.compile(r"(?i)out of range|invalid DB index|not allowed in cluster mode")


def databases_in_use(connection: Connection) -> list[int]:
    """Database 0 must be selected before the call, and is selected again after it."""
    if text := connection.optional("INFO", "keyspace"):
        return [int(each) for each in re.findall(rb"(?m)^db(\d+):", text)]
    count, found = _count(connection), list[int]()
    if count == 1:
        return [0] if connection.require("SCAN", 0, "COUNT", 1) != [b"0", []] else []
    for start in range(0, count, _ASKED_AT_ONCE):
        numbers = range(start, min(start + _ASKED_AT_ONCE, count))
        replies = connection.call_all(
            each for db in numbers for each in (("SELECT", db), ("SCAN", 0, "COUNT", 1))
        )
        for number, reply in enumerate(replies):
            if is_error(reply):
                connection.refuse("SCAN" if number % 2 else "SELECT", str(reply))
        found += (db for db, page in zip(numbers, replies[1::2], strict=True) if page != [b"0", []])
    connection.require("SELECT", 0)
    return found


def _count(connection: Connection) -> int:
    def is_missing(db: int) -> bool:
        reply = connection.call("SELECT", db)
        if is_error(reply) and not _NO_SUCH_DATABASE.search(str(reply)):
            connection.refuse("SELECT", str(reply), otherwise="Or allow INFO, which lists the databases.")
        return is_error(reply)

    if connection.setting("databases") == b"1":
        return 1
    if not is_missing(_HIGHEST_INDEX):
        cause = "the server accepts any database number, so there is no telling which ones hold keys"
        raise Unsupported(cause, path=connection.name, hint="Allow INFO, which lists them.")
    return bisect_left(range(_HIGHEST_INDEX), True, lo=1, key=is_missing)
