"""Reads and writes Redis and Valkey persistence files.

The names in `__all__` are the public API, described in docs/reference/library.md. The submodules are private.
"""

import importlib
from typing import TYPE_CHECKING

from rdbkit.version import VERSION

if TYPE_CHECKING:
    from rdbkit.api import RdbFile, open_rdb, write_rdb
    from rdbkit.errors import Damaged, Error, Refused, Truncated, Unsupported
    from rdbkit.rdb.losses import Loss
    from rdbkit.rdb.read._records import Record
    from rdbkit.values import (
        Array,
        Bitmap,
        Consumer,
        Entry,
        ExpiringSet,
        ForeignValue,
        Function,
        Group,
        Hash,
        Idempotency,
        KeyMetadata,
        ModuleAux,
        ModuleValue,
        PathHash,
        Pending,
        SortedSet,
        Stream,
        StreamId,
    )

__version__ = VERSION
__all__ = [
    "Array",
    "Bitmap",
    "Consumer",
    "Damaged",
    "Entry",
    "Error",
    "ExpiringSet",
    "ForeignValue",
    "Function",
    "Group",
    "Hash",
    "Idempotency",
    "KeyMetadata",
    "Loss",
    "ModuleAux",
    "ModuleValue",
    "PathHash",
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
_HOMES = ("errors", "values", "rdb.losses", "rdb.read._records", "api")

if not TYPE_CHECKING:
    # Names are imported on first use, so that a command loads only the modules that it needs.

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                if found := getattr(importlib.import_module(f"rdbkit.{home}"), name, None):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'rdbkit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
