"""Reads the 64-bit portable form of a Roaring bitmap. All numbers are little-endian.

    bitmap = u64 count of buckets, and for each: u32 high bits, cookie, headers, [offsets], containers
    cookie = u32 12346 and u32 count  |  u16 12347, u16 count - 1, and a bit for each container of runs
    header = u16 middle bits, u16 number of set bits - 1

A container has the low 16 bits: as runs, as up to 4096 sorted numbers, or as 65536 bits.
"""

import struct
from collections.abc import Iterator
from operator import lt
from typing import NamedTuple

from rdbkit.errors import Damaged

BLOCK_BYTES = 8192  # A container stands for this much of the plain string.

_PLAIN_COOKIE, _RUNS_COOKIE = 12346, 12347
_MOST_LISTED = 4096
_FEWEST_WITH_OFFSETS = 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Container(NamedTuple):
    """Has either `bits`, or ranges of set bits from each of `starts` to each of `lasts`."""

    block: int
    starts: tuple[int, ...] = ()
    lasts: tuple[int, ...] = ()
    bits: int = 0

    @property
    def highest(self) -> int:
        return self.block << 16 | (self.lasts[-1] if self.lasts else self.bits.bit_length() - 1)


def check_bitmap(size: int, roaring: bytes) -> None:
    highest = max((each.highest for each in _containers(roaring)), default=-1)
    if highest >= 8 * size:
        raise Damaged(f"the bitmap has bit {highest:,} set, but its size is {size:,} bytes")


def blocks_of(roaring: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the offset and the bytes of each block of the plain string that is not all zeros."""
    for block, starts, lasts, bits in _containers(roaring):
        plain = bytearray(bits.to_bytes(BLOCK_BYTES, "little"))
        for start, last in zip(starts, lasts, strict=True):
            first_byte, last_byte = start >> 3, last >> 3
            ones = (1 << last - start + 1) - 1 << (start & 7)
            piece = (ones | plain[first_byte]).to_bytes(last_byte - first_byte + 1, "little")
            plain[first_byte : last_byte + 1] = piece
        # A string counts the bits of each byte from the most significant one.
        yield block * BLOCK_BYTES, bytes(plain.translate(_MIRRORED))


def plain_string(size: int, roaring: bytes) -> bytes:
    """Returns the string that has the same bits. The caller must limit `size`."""
    plain = bytearray(size)
    for offset, block in blocks_of(roaring):
        plain[offset : offset + BLOCK_BYTES] = block[: max(size - offset, 0)]
    return bytes(plain)


class _Data:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    @property
    def has_more(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        if size > len(self._data) - self._at:
            raise Damaged("the bitmap's Roaring data ends too soon")
        self._at += size
        return self._data[self._at - size : self._at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def shorts(self, count: int) -> tuple[int, ...]:
        data = self.take(2 * count)
        return struct.unpack(f"<{count}H", data)


def _containers(roaring: bytes) -> Iterator[_Container]:
    data, previous = _Data(roaring), -1
    for _ in range(data.number(8)):
        if (high := data.number(4)) <= previous:
            raise Damaged("the bitmap's buckets are out of order")
        yield from _bucket(data, previous := high)
    if data.has_more:
        raise Damaged("bytes follow the end of the bitmap's Roaring data")


def _bucket(data: _Data, high: int) -> Iterator[_Container]:
    cookie = data.number(4)
    if has_runs := cookie & 0xFFFF == _RUNS_COOKIE:
        count = (cookie >> 16) + 1
        run_flags = data.number((count + 7) // 8)
    elif cookie == _PLAIN_COOKIE:
        count, run_flags = data.number(4), 0
    else:
        raise Damaged(f"the bitmap's Roaring data has the unknown cookie {cookie}")
    headers = data.shorts(2 * count)
    if not all(map(lt, headers[::2], headers[2::2])):
        raise Damaged("the bitmap's containers are out of order")
    if count >= _FEWEST_WITH_OFFSETS or not has_runs:
        data.take(4 * count)
    for number in range(count):
        block, set_bits = high << 16 | headers[2 * number], headers[2 * number + 1] + 1
        yield _container(data, block, set_bits, has_runs=bool(run_flags >> number & 1))


def _container(data: _Data, block: int, set_bits: int, *, has_runs: bool) -> _Container:
    if has_runs:
        runs = data.shorts(2 * data.number(2))
        starts, lasts = runs[::2], tuple(map(sum, zip(runs[::2], runs[1::2], strict=True)))
        is_apart = all(last + 1 < start for last, start in zip(lasts, starts[1:], strict=False))
        found, is_sound = _Container(block, starts, lasts), bool(runs) and is_apart and lasts[-1] <= 0xFFFF
    elif set_bits > _MOST_LISTED:
        found = _Container(block, bits=data.number(BLOCK_BYTES))
        is_sound = found.bits.bit_count() == set_bits
    else:
        listed = data.shorts(set_bits)
        found, is_sound = _Container(block, listed, listed), all(map(lt, listed, listed[1:]))
    if not is_sound:
        raise Damaged(f"the bitmap's container for the bits from {block << 16:,} on is malformed")
    return found
