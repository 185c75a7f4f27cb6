"""Reads the series of RedisTimeSeries: settings, labels, rules, and then chunks of samples."""

import math
import struct
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rdbkit.rdb.modules._fields import Fields, allocated
from rdbkit.rdb.modules._samples import ordered_samples, unpack_samples
from rdbkit.rdb.modules.decoded import PART_BYTES, Decoded, Decoder, Size, plain
from rdbkit.rdb.modules.faults import require
from rdbkit.values import Facet, Rows

_ROW = struct.Struct("<Qd")
_POLICIES = (None, "block", "last", "first", "min", "max", "sum")
_AGGREGATORS = (
    *(None, "min", "max", "sum", "avg", "count", "first", "last", "range"),
    *("std.p", "std.s", "var.p", "var.s", "twa", "countnan", "countall"),
)
_SERIES_BYTES, _LABEL_BYTES, _RULE_BYTES, _CHUNK_BYTES = 330, 170, 130, 120


class Sample(NamedTuple):
    time_ms: int
    value: float


class Samples(Rows[Sample]):
    def __init__(self, data: bytes = b"") -> None:
        super().__init__(_ROW, Sample)
        self._data += data

    def extend(self, other: "Samples") -> None:
        self._data += other._data

    def plain(self) -> Any:
        rows = [*_ROW.iter_unpack(self._data)]
        is_ordinary = not rows or (rows[-1][0] < 1 << 53 and math.isfinite(sum([row[1] for row in rows])))
        return rows if is_ordinary else plain(rows)


@dataclass(frozen=True)
class Rule:
    destination: bytes
    aggregator: str
    bucket_ms: int
    alignment_ms: int
    # This is the start of the bucket that is being filled, and what the aggregator has gathered for it.
    open_bucket: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class TimeSeries(Decoded):
    """`samples` are those that TS.RANGE gives, so none is older than the retention allows."""

    streamed = "samples"

    retention_ms: int
    chunk_bytes: int
    is_compressed: bool
    duplicate_policy: str | None
    ignore_time_ms: int
    ignore_value: float
    source: bytes | None
    labels: dict[bytes, bytes]
    rules: list[Rule]
    samples: Samples = field(compare=False)
    memory_bytes: int = field(default=0, repr=False, compare=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TimeSeries) and dict(self.facets()) == dict(other.facets())

    def size(self) -> Size:
        return Size(len(self.samples), self.memory_bytes)

    def facets(self) -> Iterator[Facet]:
        for name, fact in super().facets():
            yield ("rule", fact.pop("destination")) if name[0] == "rule" else name, fact
        for time_ms, value in self.samples:
            yield ("sample", time_ms), value if value == value else "nan"


def _read(fields: Fields) -> Iterator[TimeSeries]:
    """The first part has no samples, so that the names of keys can be had quickly."""
    version = fields.version
    name, retention_ms = fields.key_name(), fields.unsigned()
    chunk_bytes = fields.unsigned() * (_ROW.size if version < 2 else 1)
    is_compressed = version >= 1 and not fields.unsigned() & 1
    last_ms, policy, source = 0, None, None
    if version >= 2:
        last_ms, _last_value, _count = fields.unsigned(), fields.double(), fields.unsigned()
        policy = fields.choice("duplicate policy", _POLICIES) if version >= 3 else None
        source = fields.key_name() if fields.unsigned() else None
    ignored = (fields.unsigned(), fields.double()) if version >= 8 else (0, 0.0)
    labels = {fields.string(): fields.string() for _ in range(fields.unsigned())}
    rules = [_rule(fields) for _ in range(fields.unsigned())]
    memory = _SERIES_BYTES + len(name) + _RULE_BYTES * len(rules)
    memory += sum(_LABEL_BYTES + len(name) + len(label) + len(value) for label, value in labels.items())
    series = TimeSeries(
        retention_ms, chunk_bytes, is_compressed, policy, *ignored, source, labels, rules, Samples(), memory
    )
    yield series
    for rows, size in _chunks(fields, is_compressed):
        samples = Samples(rows)
        if version < 2 and samples:
            last_ms = samples[-1].time_ms
        first = bisect_left(samples, (last_ms - retention_ms,)) if retention_ms else 0
        memory = _CHUNK_BYTES + allocated(size)
        for start in range(first * _ROW.size, max(len(rows), first * _ROW.size + 1), PART_BYTES):
            yield replace(series, samples=Samples(rows[start : start + PART_BYTES]), memory_bytes=memory)
            memory = 0


def _chunks(fields: Fields, is_compressed: bool) -> Iterator[tuple[bytes, int]]:
    """Yields the rows of each chunk, and the size of its buffer."""
    count = fields.unsigned()
    if fields.version < 2:
        rows = b"".join([_ROW.pack(fields.unsigned(), fields.double()) for _ in range(count)])
        yield rows, len(rows)
        return
    for _ in range(count):
        if is_compressed:
            size, samples, bits, first_value, first_ms, last_ms, *_ = [fields.unsigned() for _ in range(10)]
            rows = unpack_samples(data := fields.string(), samples, bits, first_ms, first_value, last_ms)
        else:
            _first_ms, samples, size = [fields.unsigned() for _ in range(3)]
            rows = ordered_samples(data := fields.string(), samples)
        require(size == len(data), "a chunk of the time series is not of the size that it claims")
        yield rows, size


def _rule(fields: Fields) -> Rule:
    version = fields.version
    destination, bucket_ms = fields.key_name(), fields.unsigned()
    alignment_ms = fields.unsigned() if version >= 6 else 0
    aggregator = fields.choice("aggregator", _AGGREGATORS)
    require(aggregator and bucket_ms, "a rule of the time series has no aggregator or no bucket")
    start_ms = fields.unsigned()
    if version >= 9:
        fields.unsigned()  # This says whether the open bucket has a valid sample.
    readers = {"U": fields.unsigned, "D": fields.double, "B": fields.string}
    state = [readers[kind]() for kind in _state_layout(str(aggregator), version)]
    return Rule(destination, str(aggregator), bucket_ms, alignment_ms, (*map(repr, [start_ms, *state]),))


def _state_layout(aggregator: str, version: int) -> str:
    """Returns a letter for each field: an Unsigned integer, a Double or a string of Bytes."""
    match aggregator:
        case "min" | "max" | "range":
            return "DD" if version >= 6 else "DDB"
        case "avg":
            return "DDU" if version >= 4 else "DD"
        case "first":
            return "DU" if version >= 3 else "D"
        case "std.p" | "std.s" | "var.p" | "var.s":
            return "DDU"
        case "twa":
            return "DUDUUUUUUU"
    return "DU" if 3 <= version <= 6 else "D"


DECODERS = [Decoder("TSDB-TYPE", "timeseries", range(10), _read, names_keys=True)]
