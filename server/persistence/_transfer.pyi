from collections.abc import Iterator

from rdbkit.rdb._checks import Checker
from rdbkit.rdb._records import Record
from rdbkit.values import Extra
from server.core.database import Database

class Loader(Checker):
    extras: list[Extra]
    expired: int
    annotated: int
    def __init__(self, databases: list[Database]) -> None: ...

def record_batches(db: Database, number: int, with_idle_time: bool) -> Iterator[list[Record]]: ...
