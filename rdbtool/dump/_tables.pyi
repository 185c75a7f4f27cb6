from collections.abc import Callable

from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.memory._weigher import Weigher
from rdbkit.rdb.memory.holders import Holder
from rdbtool.dump._columns import Chunk
from rdbtool.report._patterns import PrefixRules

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
