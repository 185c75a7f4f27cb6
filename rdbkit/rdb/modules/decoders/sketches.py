"""Reads the count-min, top-k and t-digest sketches of RedisBloom."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from rdbkit.rdb.modules._fields import Fields, allocated
from rdbkit.rdb.modules.decoded import Decoded, Decoder, Size
from rdbkit.rdb.modules.faults import require

# An entry of the heap has a fingerprint, a length, a memory address that each restart changes, and a count.
_HEAP_COUNT = struct.Struct("<16xI4x")


@dataclass(frozen=True)
class CountMinSketch(Decoded):
    width: int
    depth: int
    count: int
    counters: bytes = field(repr=False)

    def size(self) -> Size:
        return Size(self.width * self.depth, 32 + allocated(4 * self.width * self.depth))


@dataclass(frozen=True)
class TopK(Decoded):
    """`items` maps each item to its count, with the highest first."""

    k: int
    width: int
    depth: int
    decay: float
    items: dict[bytes, int]
    buckets: bytes = field(repr=False)

    def size(self) -> Size:
        tables = allocated(8 * self.width * self.depth) + allocated(_HEAP_COUNT.size * self.k)
        return Size(len(self.items), 2560 + tables + sum(allocated(len(item) + 1) for item in self.items))


@dataclass(frozen=True)
class Centroid:
    mean: float
    weight: float


@dataclass(frozen=True)
class TDigest(Decoded):
    """`min` and `max` are None while the digest is empty."""

    compression: float
    capacity: int
    observations: float
    min: float | None
    max: float | None
    centroids: list[Centroid]

    def size(self) -> Size:
        return Size(len(self.centroids), 80 + 2 * allocated(8 * self.capacity))


def _read_count_min(fields: Fields) -> Iterator[CountMinSketch]:
    width, depth, count = fields.unsigned(), fields.unsigned(), fields.unsigned()
    size, counters = fields.bulk()
    require(0 < size == 4 * width * depth, "the count-min sketch's counters do not fit its parameters")
    yield CountMinSketch(width, depth, count, counters)


def _read_top_k(fields: Fields) -> Iterator[TopK]:
    k, width, depth, decay = fields.unsigned(), fields.unsigned(), fields.unsigned(), fields.double()
    (size, buckets), heap = fields.bulk(), fields.string()
    is_sound = 0 < size == 8 * width * depth and len(heap) == _HEAP_COUNT.size * k
    require(is_sound, "the top-k sketch's tables do not fit its parameters")
    entries = [(fields.string()[:-1], count) for (count,) in _HEAP_COUNT.iter_unpack(heap)]
    entries.sort(key=lambda entry: (-entry[1], entry[0]))
    yield TopK(k, width, depth, decay, {item: count for item, count in entries if count}, buckets)


def _read_t_digest(fields: Fields) -> Iterator[TDigest]:
    compression, lowest, highest = fields.double(), fields.double(), fields.double()
    capacity, count, unmerged, _compressions = (fields.unsigned() for _ in range(4))
    weight = fields.double() + fields.double()
    require(count + unmerged <= capacity, "the t-digest has more centroids than room for them")
    means = [fields.double() for _ in range(count)]
    centroids = [Centroid(mean, fields.double()) for mean in means]
    yield TDigest(
        compression, capacity, weight, lowest if count else None, highest if count else None, centroids
    )


DECODERS = [
    Decoder("CMSk-TYPE", "cms", (0,), _read_count_min),
    Decoder("TopK-TYPE", "topk", (0,), _read_top_k, changes_on_restart=True),
    Decoder("TDIS-TYPE", "tdigest", (0,), _read_t_digest),
]
