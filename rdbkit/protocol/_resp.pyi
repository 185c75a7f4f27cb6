from collections.abc import Iterable, Sequence

from rdbkit.kernels._buffer import Sink, Spilled
from rdbkit.values import StreamId

def write_commands(out: Sink, commands: Iterable[Sequence[bytes | int | StreamId | Spilled]]) -> None: ...
