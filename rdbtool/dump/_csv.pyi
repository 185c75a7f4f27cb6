from rdbkit.kernels._buffer import Sink
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.memory.holders import Holder
from rdbtool.report._patterns import PrefixRules

class RowFormatter(Visitor):
    def __init__(self, out: Sink, holder: Holder, rules: PrefixRules) -> None: ...
    @property
    def keys(self) -> int: ...
