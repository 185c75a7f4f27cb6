from collections.abc import Sequence

from rdbkit.rdb._visitor import Encoding, Visitor
from rdbtool._prefixes import PrefixTree

class Census(Visitor):
    prefixes: PrefixTree
    biggest: list[tuple[int, int, int, bytes, Encoding, int, int | None]]
    tallies: dict[tuple[int, int], tuple[int, int, int, int]]
    expiring_fields: int
    emptied_hashes: int
    def __init__(self, top: int, bounds: Sequence[int]) -> None: ...
    def deadline_buckets(self) -> list[tuple[int, int]]: ...
