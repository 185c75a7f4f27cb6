from rdbkit.io.inputs import Section
from rdbkit.rdb.dialects import Dialect

CHAIN_KEYS: int

class Skimmer:
    longest_key: int
    def __init__(self, section: Section, size: int, dialect: Dialect, version: int) -> None: ...
    def next_start(self, offset: int, limit: int) -> int | None: ...
