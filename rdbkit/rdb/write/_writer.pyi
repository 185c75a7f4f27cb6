from collections.abc import Callable, Iterable, MutableMapping

from rdbkit.kernels._buffer import Sink
from rdbkit.rdb.grammar._visitor import Encoding
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.values import Extra

class KeyWriter:
    keys: int
    @property
    def highest_db(self) -> int: ...
    def __init__(
        self,
        out: Sink,
        adapter: Adapter,
        copied: dict[Encoding, int],
        unfit_traits: int,
        size_hints: MutableMapping[int, tuple[int, int]],
    ) -> None: ...
    def select(self, db: int) -> int: ...
    def write_all(self, records: Iterable[Record | Extra], on_extra: Callable[[Extra], None]) -> None: ...
