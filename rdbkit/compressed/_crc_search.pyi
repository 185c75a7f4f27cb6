from enum import IntEnum

class Depth(IntEnum):
    LITERALS = 0
    DISTANCE_BITS = 1
    DISTANCE_BYTES = 2

class Weights:
    def __init__(self, span: range, syndrome: int) -> None: ...
    def enter(self, start: int, size: int) -> None: ...
    def is_explained_by(self, present: bytes, proposed: bytes) -> bool: ...
    def changes(
        self, block: bytes, is_stored: bool, window: bytes, depth: Depth
    ) -> list[tuple[int, int]]: ...
