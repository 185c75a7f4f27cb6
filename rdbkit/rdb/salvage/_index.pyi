from collections.abc import Iterable

from rdbkit.errors import Error
from rdbkit.rdb.dialects import Dialect
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._visitor import Encoding, Trait, Visitor
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read._records import Record

class Index(Checker):
    needed_versions: bytearray
    interludes: list[tuple[int, range]]
    bulky: list[int]
    reached: int
    longest_key: int
    def __init__(
        self, dialect: Dialect, version: int, faults: dict[Trait, str], *, is_wary: bool
    ) -> None: ...
    def __len__(self) -> int: ...
    def span(self, number: int) -> range: ...
    def resume(self, offset: int) -> None: ...
    def truncate(self, count: int) -> None: ...
    def add(self, key: bytes, offset: int, end: int) -> None: ...
    def repeats(self, key_ranges: Iterable[tuple[range, int]]) -> list[tuple[int, int, int]]: ...

class HeadRead(Error): ...

class HeadReader(Visitor):
    found: tuple[Record, Encoding, int]
    def __init__(self, cursor: Cursor, encodings: list[Encoding | None]) -> None: ...
