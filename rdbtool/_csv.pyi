from rdbkit._buffer import Sink
from rdbkit.rdb._visitor import Visitor

class RowFormatter(Visitor):
    def __init__(self, out: Sink) -> None: ...
    @property
    def keys(self) -> int: ...
