"""Reads and writes Redis and Valkey persistence files.

The names in `__all__` are the public API, described in docs/reference/library.md. The submodules are private.
"""

import importlib
from typing import TYPE_CHECKING

from rdbkit.version import VERSION

if TYPE_CHECKING:
    from rdbkit.api import RdbFile, open_rdb, write_rdb
    from rdbkit.errors import (
        BadArgument,
        Damaged,
        Denied,
        Error,
        Finding,
        Mended,
        OutOfRange,
        Refused,
        Truncated,
        Unreachable,
        Unsupported,
    )
    from rdbkit.rdb.losses import Loss
    from rdbkit.rdb.modules.decoders.filters import BloomFilter, CuckooFilter
    from rdbkit.rdb.modules.decoders.json_documents import JsonDocument
    from rdbkit.rdb.modules.decoders.search import SearchDictionaries, SearchIndexes, Suggestions
    from rdbkit.rdb.modules.decoders.sketches import CountMinSketch, TDigest, TopK
    from rdbkit.rdb.modules.decoders.time_series import TimeSeries
    from rdbkit.rdb.modules.decoders.vector_sets import VectorSet
    from rdbkit.rdb.modules.registry import decode_module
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
    "BadArgument",
    "Bitmap",
    "BloomFilter",
    "Consumer",
    "CountMinSketch",
    "CuckooFilter",
    "Damaged",
    "Denied",
    "Entry",
    "Error",
    "ExpiringSet",
    "Finding",
    "ForeignValue",
    "Function",
    "Group",
    "Hash",
    "Idempotency",
    "JsonDocument",
    "KeyMetadata",
    "Loss",
    "Mended",
    "ModuleAux",
    "ModuleValue",
    "OutOfRange",
    "PathHash",
    "Pending",
    "RdbFile",
    "Record",
    "Refused",
    "SearchDictionaries",
    "SearchIndexes",
    "SortedSet",
    "Stream",
    "StreamId",
    "Suggestions",
    "TDigest",
    "TimeSeries",
    "TopK",
    "Truncated",
    "Unreachable",
    "Unsupported",
    "VectorSet",
    "decode_module",
    "open_rdb",
    "write_rdb",
]
_DECODERS = ("json_documents", "time_series", "vector_sets", "filters", "sketches", "search")
_HOMES = (
    "errors",
    "values",
    "rdb.losses",
    "rdb.read._records",
    "api",
    *(f"rdb.modules.decoders.{name}" for name in _DECODERS),
)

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
