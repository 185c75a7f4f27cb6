from collections.abc import Iterable, Iterator

from rdbkit.aof._scan import Scanner
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels._filter import KeyFilter

class Printer:
    printed: int
    untimed: int  # A time filter left out this many commands, because they have no time.
    sweeps: list[str]
    is_past_until: bool
    def __init__(
        self,
        out: Sink,
        form: str,
        keys: KeyFilter,
        names: Iterable[bytes],
        dbs: Iterable[int],
        since_ms: int | None,
        until_ms: int | None,
    ) -> None: ...
    def print_all(self, scanner: Scanner, name: str) -> None: ...
    def admitted(self, scanner: Scanner, name: str) -> Iterator[Scanner]: ...
