from rdbkit.errors import Damaged
from rdbkit.rdb._visitor import Visitor

def repeated_key(key: bytes, db: int, offset: int) -> Damaged: ...

class Checker(Visitor):
    @property
    def key_count(self) -> int: ...
