from collections.abc import Iterator

from rdbtool.report._memory import Weigher
from rdbtool.report._patterns import PrefixRules
from rdbtool.report._prefixes import PrefixTree
from rdbtool.report.memory import Holder

class Scale(Weigher):
    memory: int
    def __init__(self, holder: Holder) -> None: ...

class Growth(Weigher):
    prefixes: PrefixTree
    def __init__(self, holder: Holder, rules: PrefixRules | None) -> None: ...
    def end_side(self) -> tuple[int, int, int]: ...
    def grown(self, most: int) -> Iterator[tuple[int, bytes, str, int | None, int]]: ...
