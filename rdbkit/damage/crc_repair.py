"""Repairs an error of up to two neighbouring bytes under a CRC-64. The CRC is linear, so it locates them."""

from typing import NamedTuple

from rdbkit.damage._syndromes import small_errors
from rdbkit.damage.ranges import read_range
from rdbkit.io.inputs import Input

TOLERATED_ODDS = 1e-6


class Fix(NamedTuple):
    offset: int
    data: bytes
    odds: float  # This is the probability that some larger damage has the same checksum.

    @property
    def is_certain(self) -> bool:
        return self.odds <= TOLERATED_ODDS


def only_fix(source: Input, start: int, end: int, syndrome: int) -> Fix | None:
    """`syndrome` is the CRC that the range has, XOR the CRC that it should have."""
    if len(errors := small_errors(syndrome, end - start)) != 1:
        return None
    ((place, pattern),) = errors
    present = read_range(source, start + place, start + place + len(pattern))
    data = bytes(byte ^ flipped for byte, flipped in zip(present, pattern, strict=True))
    return Fix(start + place, data, (end - start) * 256 ** len(pattern) / 2**64)
