from collections.abc import Iterator

from rdbkit.rdb.memory._weigher import Weigher
from rdbkit.rdb.memory.holders import Holder
from rdbtool.report._patterns import PrefixRules
from rdbtool.report._prefixes import PrefixTree

class Growth(Weigher):
    prefixes: PrefixTree
    def __init__(self, holder: Holder, rules: PrefixRules | None) -> None: ...
    def end_side(self) -> tuple[int, int, int]: ...
    def grown(self, most: int) -> Iterator[tuple[int, bytes, str, int | None, int]]: ...
