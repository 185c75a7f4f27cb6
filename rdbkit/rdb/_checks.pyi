from rdbkit.rdb._visitor import Visitor

class Checker(Visitor):
    @property
    def key_count(self) -> int: ...
