from collections.abc import Iterable

from rdbkit.kernels._buffer import Sink

def write_json(out: Sink, pieces: Iterable[bytes]) -> None: ...
