from collections.abc import Sequence

from rdbkit.rdb.memory._weigher import Weigher
from rdbkit.rdb.memory.holders import Holder
from rdbtool.report._outliers import Hotspots, TopKeys
from rdbtool.report._patterns import PrefixRules
from rdbtool.report._prefixes import PrefixTree
from rdbtool.report.findings import Thresholds

class Census(Weigher):
    prefixes: PrefixTree
    cold: PrefixTree
    biggest: TopKeys
    heaviest: TopKeys
    hottest: TopKeys
    hotspots: Hotspots
    tallies: dict[tuple[int, int], tuple[int, int, int, int, int]]
    module_tallies: dict[str, tuple[int, int, int, int, int]]
    index_names: list[bytes]
    expiring_fields: int
    emptied_hashes: int
    big_keys: int
    big_memory: int
    hot_keys: int
    hot_memory: int
    def __init__(
        self,
        holder: Holder,
        top: int,
        bounds: Sequence[int],
        origin_ms: int,
        thresholds: Thresholds,
        rules: PrefixRules | None = None,
    ) -> None: ...
    def deadline_buckets(self) -> list[tuple[int, int, int]]: ...
