from collections.abc import Iterable, Iterator

from rdbkit.api import Origin
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.modules.decoded import Decoded
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.read._packed import Packed
from rdbkit.values import Extra, KeyMetadata, PlainValue, Value

class Record:
    db: int
    key: bytes
    expires_at_ms: int | None
    idle_seconds: int | None
    frequency: int | None
    no_evict: bool
    metadata: tuple[KeyMetadata, ...]
    _content: Value | Packed
    _origin: Origin | None
    def __init__(
        self,
        key: bytes | str,
        value: PlainValue | Packed,
        *,
        db: int = 0,
        expires_at_ms: int | None = None,
        idle_seconds: int | None = None,
        frequency: int | None = None,
        no_evict: bool = False,
        metadata: Iterable[KeyMetadata] = (),
    ) -> None: ...
    @property
    def value(self) -> Value: ...
    @value.setter
    def value(self, value: PlainValue) -> None: ...
    @property
    def size(self) -> int | None: ...
    @property
    def encoding(self) -> str | None: ...
    @property
    def memory(self) -> int | None: ...
    @property
    def type(self) -> str: ...
    @property
    def decoded(self) -> Decoded | None: ...
    @property
    def _packed(self) -> Packed: ...
    def parts(self) -> Iterator[Value]: ...

class Collector(Visitor):
    batch: list[Record | Extra]

class CheckingCollector(Checker):
    batch: list[Record | Extra]
    def __init__(self, *, checks_keys: bool = True) -> None: ...
