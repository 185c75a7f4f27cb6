from collections.abc import Callable, Iterable
from enum import IntEnum

from rdbkit.aof._scan import Scanner, Verb
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels._filter import KeyFilter
from rdbtool.logs.replay._names import Groups

class Way(IntEnum):
    NOWHERE = ...
    TO_COMMON = ...
    EVERYWHERE = ...
    BY_KEYS = ...
    BY_EACH_KEY = ...
    BY_EVERY_WORD = ...

class Route:
    way: Way
    is_foreign: bool
    count: int
    def __init__(
        self,
        way: Way,
        *,
        is_foreign: bool = False,
        ties: bool = False,
        renames: bool = False,
        sorts: bool = False,
        watch: Callable[[Scanner], None] | None = None,
        ties_in: Callable[[Scanner], list[bytes]] | None = None,
    ) -> None: ...

class Router:
    number: int
    routed: int
    time_ms: int
    time_is_exact: bool
    def __init__(
        self,
        groups: Groups,
        route_of: Callable[[Verb], Route],
        refuse: Callable[[Scanner], None],
        sinks: list[Sink],
        foreign_count: int,
        set_bytes: int,
        selection: KeyFilter,
        *,
        crosses_databases: bool,
        touches_all: bool,
        is_whole: bool,
    ) -> None: ...
    @property
    def common_share(self) -> int: ...
    def tie(self, db: int, keys: Iterable[bytes]) -> None: ...
    def watch(self, key: bytes) -> None: ...
    def link_all(self, scanner: Scanner) -> None: ...
    def finish_links(self) -> None: ...
    def begin_part(self) -> None: ...
    def send_all(self, scanner: Scanner) -> None: ...
