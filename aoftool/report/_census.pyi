from collections import deque

from aoftool.report._changes import Changes
from rdbkit.aof._scan import Scanner
from rdbtool.report._prefixes import PrefixTree

class Census:
    prefixes: PrefixTree
    # Each of the latest events has a part, an offset, a time, a database and a command. A burst of deletions
    # has None for the command, and then its key count and its last time.
    events: deque[tuple[int, int, int, int, list[bytes] | None, int, int]]
    event_count: int
    writes: int
    is_exact: bool
    def __init__(self, top: int, first_ms: int, step_ms: int, buckets: int) -> None: ...
    def count(self, scanner: Scanner, part: int, changes: Changes) -> None: ...
    def finish(self) -> tuple[list[int], list[tuple[int, bytes, int]]]: ...
