from rdbkit.rdb._checks import Checker
from rdbkit.values import Extra
from server.core.database import Database

class Loader(Checker):
    extras: list[Extra]
    expired: int
    annotated: int
    def __init__(self, databases: list[Database]) -> None: ...
