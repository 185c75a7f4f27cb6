"""Read and write Redis and Valkey persistence files.

The names in `__all__` are the public API, described in docs/library.md. The submodules are private.
"""

from rdbkit.api import RdbFile, open_rdb, write_rdb
from rdbkit.errors import Damaged, Error, Refused, Truncated, Unsupported
from rdbkit.rdb._records import Record
from rdbkit.rdb.losses import Loss
from rdbkit.values import (
    Array,
    Consumer,
    Entry,
    Function,
    Group,
    Hash,
    Idempotency,
    KeyMetadata,
    ModuleAux,
    ModuleValue,
    Pending,
    SortedSet,
    Stream,
    StreamId,
)
from rdbkit.version import VERSION

__version__ = VERSION
__all__ = [
    "Array",
    "Consumer",
    "Damaged",
    "Entry",
    "Error",
    "Function",
    "Group",
    "Hash",
    "Idempotency",
    "KeyMetadata",
    "Loss",
    "ModuleAux",
    "ModuleValue",
    "Pending",
    "RdbFile",
    "Record",
    "Refused",
    "SortedSet",
    "Stream",
    "StreamId",
    "Truncated",
    "Unsupported",
    "open_rdb",
    "write_rdb",
]
