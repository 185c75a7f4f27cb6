from collections.abc import Callable
from typing import Self

from rdbkit.rdb._cursor import Cursor

class Scanner:
    start: int
    committed: int
    commands: int
    in_transaction: bool
    def __init__(
        self, cursor: Cursor, end: int, crc_of_range: Callable[[int, int], int] | None = None
    ) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> list[bytes]: ...
    def skip_all(self) -> None: ...
