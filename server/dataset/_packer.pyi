from collections.abc import Iterator

from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.read._records import Record
from rdbkit.values import Value
from server.core.keyspace._store import Store

def record_batches(db: Store, number: int, with_idle_time: bool) -> Iterator[list[Record]]: ...
def content_of(value: object) -> Packed | Value: ...
