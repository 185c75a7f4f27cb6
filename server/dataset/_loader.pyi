from collections.abc import Callable

from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read._checks import Checker
from rdbkit.values import Extra
from server.core.keyspace.database import Database

class Loader(Checker):
    extras: list[Extra]
    expired: int
    has_idle_times: bool
    has_frequencies: bool
    def __init__(
        self, databases: list[Database], other: Callable[[int], Database], ledger: Ledger
    ) -> None: ...
