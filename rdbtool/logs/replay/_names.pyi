from collections.abc import Iterable

class NameSet:
    def __init__(self, size_bytes: int) -> None: ...

class Groups:
    def __init__(self, patterns: Iterable[tuple[bytes, bytes]]) -> None: ...
