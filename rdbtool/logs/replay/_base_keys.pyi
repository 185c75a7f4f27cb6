from collections.abc import Collection, Mapping

from rdbkit.kernels._buffer import Sink
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.grammar._visitor import Encoding, Visitor
from rdbkit.rdb.read._checks import Checker
from rdbkit.rdb.write.writer import Writer
from rdbkit.values import Extra
from rdbtool.logs.replay._router import Router

class Touched(KeyFilter):
    def __init__(self, router: Router) -> None: ...

class Untouched(KeyFilter):
    def __init__(
        self,
        router: Router,
        databases: Mapping[int, int],
        dropped_slots: Collection[int],
        selection: KeyFilter,
    ) -> None: ...

class Extractor(Visitor):
    extras: list[Extra]
    encodings: set[Encoding]
    counts: dict[int, list[int]]
    has_idle_times: bool
    has_frequencies: bool
    def __init__(self, router: Router) -> None: ...

class Copier(Checker):
    def __init__(
        self,
        writer: Writer,
        databases: Mapping[int, int],
        copied: Collection[Encoding],
        unfit_traits: int,
        marks: list[Sink],
        now_ms: int,
    ) -> None: ...

def first_repeat(marks: bytes) -> int | None: ...
