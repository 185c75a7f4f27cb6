from typing import NamedTuple

class Chunk(NamedTuple):
    rows: int
    buffers: list[bytes | None]
    labels: Chunk | None
