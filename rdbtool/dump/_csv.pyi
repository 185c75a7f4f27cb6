from rdbkit.kernels._buffer import Sink
from rdbkit.rdb.grammar._visitor import Visitor
from rdbtool.report._patterns import PrefixRules
from rdbtool.report.memory import Holder

class RowFormatter(Visitor):
    def __init__(self, out: Sink, holder: Holder, rules: PrefixRules) -> None: ...
    @property
    def keys(self) -> int: ...
