from collections.abc import Iterable

def glob_filter(pattern: bytes, texts: Iterable[bytes]) -> list[bytes]: ...

class KeyFilter:
    @property
    def narrows(self) -> bool:
        """This is True if the filter asks for certain keys, and False if it only excludes some."""
    def __init__(
        self,
        *,
        dbs: Iterable[int] = (),
        keys: Iterable[bytes] = (),
        match: Iterable[bytes] = (),
        exclude: Iterable[bytes] = (),
        types: Iterable[str] = (),
        listed: Iterable[bytes] | None = None,
        excluded_keys: Iterable[bytes] = (),
        sample: float | None = None,
    ) -> None: ...
    def __bool__(self) -> bool: ...
    def with_keys(self, keys: Iterable[bytes]) -> KeyFilter: ...
    def has_name(self, db: int, key: bytes) -> bool: ...
    def has_type(self, name: str) -> bool: ...
