from collections import deque

from rdbkit.aof._scan import Scanner
from rdbtool.report._prefixes import PrefixTree

class Census:
    prefixes: PrefixTree
    # The latest: part, offset, time, database; the command, or None and a burst's keys and last time.
    events: deque[tuple[int, int, int, int, list[bytes] | None, int, int]]
    event_count: int
    writes: int
    is_exact: bool
    def __init__(self, top: int, first_ms: int, step_ms: int, buckets: int) -> None: ...
    def count(self, scanner: Scanner, part: int) -> None: ...
    def finish(self) -> tuple[list[int], list[tuple[int, bytes, int]]]: ...
