"""Reads the Bloom and Cuckoo filters of RedisBloom, and the Bloom filters of valkey-bloom.

A filter keeps no items, only bits. It grows by adding a larger stage.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

from rdbkit.rdb.modules._fields import Fields, allocated
from rdbkit.rdb.modules.decoded import Decoded, Decoder, Size
from rdbkit.rdb.modules.faults import require

_NOT_SCALING = 8
_OLD_BUCKET_SIZE = 2
# A bitmap of valkey-bloom starts with a version, its length, its number of hashes and a seed.
_VALKEY_HEADER = struct.Struct("<BQI32x")


@dataclass(frozen=True)
class BloomStage:
    capacity: int
    items: int
    error_rate: float | None
    hashes: int
    bitmap_bytes: int
    bitmap: bytes = field(repr=False)


@dataclass(frozen=True)
class BloomFilter(Decoded):
    """`expansion` is None for a filter that does not grow."""

    items: int
    capacity: int
    error_rate: float
    expansion: int | None
    stages: list[BloomStage]

    def size(self) -> Size:
        return Size(self.items, 32 + sum(64 + allocated(each.bitmap_bytes) for each in self.stages))


@dataclass(frozen=True)
class CuckooStage:
    buckets: int
    slots: bytes = field(repr=False)


@dataclass(frozen=True)
class CuckooFilter(Decoded):
    """The fields that old versions did not save are None."""

    items: int
    deletions: int | None
    bucket_size: int
    max_iterations: int | None
    expansion: int | None
    stages: list[CuckooStage]

    def size(self) -> Size:
        return Size(
            self.items, 40 + sum(16 + allocated(each.buckets * self.bucket_size) for each in self.stages)
        )


def _read_bloom(fields: Fields) -> Iterator[BloomFilter]:
    items, count = fields.unsigned(), fields.unsigned()
    grows = fields.version < 2 or not fields.unsigned() & _NOT_SCALING
    expansion = fields.unsigned() if fields.version >= 4 else 2
    stages = [_bloom_stage(fields) for _ in range(count)]
    require(stages, "the Bloom filter has no bitmap")
    require(items == sum(each.items for each in stages), "the Bloom filter's counts of items do not add up")
    # The first stage of a growing filter gets half of the error rate that was asked for.
    error_rate = (stages[0].error_rate or 0) * (2 if grows else 1)
    yield BloomFilter(
        items, sum(each.capacity for each in stages), error_rate, expansion if grows else None, stages
    )


def _bloom_stage(fields: Fields) -> BloomStage:
    capacity, error_rate, hashes = fields.unsigned(), fields.double(), fields.unsigned()
    fields.double()  # This is the number of bits for each item.
    bits, log2_of_bits = (fields.unsigned(), fields.unsigned()) if fields.version >= 1 else (0, 0)
    size, bitmap = fields.bulk()
    bits = max(bits, 1 << min(log2_of_bits, 64))
    require(hashes and bits <= 8 * size, "a bitmap of the Bloom filter does not fit its parameters")
    return BloomStage(capacity, fields.unsigned(), error_rate, hashes, size, bitmap)


def _read_valkey_bloom(fields: Fields) -> Iterator[BloomFilter]:
    count, expansion, error_rate = fields.unsigned(), fields.unsigned(), fields.double()
    _tightening, _has_random_seed, stages = fields.double(), fields.unsigned(), []
    for number in range(1, count + 1):
        bitmap, capacity = fields.string(), fields.unsigned()
        require(len(bitmap) > _VALKEY_HEADER.size, "a bitmap of the Bloom filter is too short")
        _version, size, hashes = _VALKEY_HEADER.unpack_from(bitmap)
        is_sound = hashes and size == len(bitmap) - _VALKEY_HEADER.size
        require(is_sound, "a bitmap of the Bloom filter does not fit its parameters")
        items = fields.unsigned() if number == count else capacity  # The earlier stages are full.
        stages.append(BloomStage(capacity, items, None, hashes, size, bitmap))
    require(stages, "the Bloom filter has no bitmap")
    items, capacity = sum(each.items for each in stages), sum(each.capacity for each in stages)
    yield BloomFilter(items, capacity, error_rate, expansion or None, stages)


def _read_cuckoo(fields: Fields) -> Iterator[CuckooFilter]:
    count, first_buckets, items = fields.unsigned(), fields.unsigned(), fields.unsigned()
    deletions, bucket_size, max_iterations, expansion = None, _OLD_BUCKET_SIZE, None, None
    if is_current := fields.version >= 4:
        deletions, bucket_size, max_iterations, expansion = (fields.unsigned() for _ in range(4))
    stages = []
    for _ in range(count):
        buckets, (size, slots) = fields.unsigned() if is_current else first_buckets, fields.bulk()
        require(0 < size == buckets * bucket_size, "a table of the Cuckoo filter does not fit its parameters")
        stages.append(CuckooStage(buckets, slots))
    require(stages, "the Cuckoo filter has no table")
    yield CuckooFilter(items, deletions, bucket_size, max_iterations, expansion, stages)


DECODERS = [
    Decoder("MBbloom--", "bloom", range(5), _read_bloom),
    Decoder("bloomfltr", "bloom", (1,), _read_valkey_bloom),
    Decoder("MBbloomCF", "cuckoo", range(5), _read_cuckoo),
]
