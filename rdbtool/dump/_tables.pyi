from collections.abc import Callable

from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.losses import Ledger
from rdbtool.dump._columns import Chunk
from rdbtool.report._memory import Weigher
from rdbtool.report._patterns import PrefixRules
from rdbtool.report.memory import Holder

class KeyTable(Weigher):
    keys: int
    def __init__(
        self, emit: Callable[[dict[str, Chunk]], None], rules: PrefixRules, holder: Holder
    ) -> None: ...

class ElementTable(Visitor):
    keys: int
    def __init__(
        self, emit: Callable[[dict[str, Chunk]], None], rules: PrefixRules, ledger: Ledger
    ) -> None: ...
