from collections.abc import Iterable

from rdbkit.rdb.read._checks import Checker
from rdbkit.values import Extra

class Placement(Checker):
    start: int
    end: int
    db: int
    foreign_keys: int
    foreign: list[tuple[int, int]]
    shared: list[tuple[int, bytes, int, int]]
    extras: list[Extra]
    def __init__(self, own_slots: Iterable[int], shared_slots: Iterable[int]) -> None: ...
