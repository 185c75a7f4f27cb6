"""Finds a changed byte under an xxHash32, which is the checksum of an LZ4 block.

The hash runs four lanes over 4-byte words, and each of its steps can be undone. If one word is wrong, the
other three lanes are right, so the checksum says how the fourth must end. Running that lane backwards from
there gives, for each of its words, the value that this word would need.
"""

import struct
from collections.abc import Iterator, Sequence

from xxhash import xxh32_intdigest

_MASK = (1 << 32) - 1
_PRIMES = (2654435761, 2246822519, 3266489917, 668265263, 374761393)
_P1, _P2, _P3, _P4, _P5 = _PRIMES
_OVER_P1, _OVER_P2, _OVER_P3, _OVER_P4, _ = (pow(prime, -1, 1 << 32) for prime in _PRIMES)
_LANE_STARTS = ((_P1 + _P2) & _MASK, _P2, 0, -_P1 & _MASK)
_LANE_TURNS = (1, 7, 12, 18)
_STRIPE_BYTES = 16


def differ_in_one_byte(first: int, second: int) -> bool:
    return (first ^ second).to_bytes(4).count(0) == 3


def byte_changes(data: bytes, checksum: int) -> Iterator[tuple[int, int]]:
    """Yields each place, with its new byte, that gives `data` that checksum."""
    striped = len(data) - len(data) % _STRIPE_BYTES
    trial = bytearray(data)
    for place in range(striped, len(data)):
        for trial[place] in range(256):
            if xxh32_intdigest(trial) == checksum:
                yield place, trial[place]
        trial[place] = data[place]
    if striped:
        words = struct.unpack_from(f"<{striped // 4}I", data)
        yield from _changes_in_lanes(words, _sum_of_lanes(data, striped, checksum))


def _changes_in_lanes(words: Sequence[int], wanted_sum: int) -> Iterator[tuple[int, int]]:
    lanes = [_states(start, words[lane::4]) for lane, start in enumerate(_LANE_STARTS)]
    shares = [_turned(states[-1], turn) for states, turn in zip(lanes, _LANE_TURNS, strict=True)]
    for lane, states in enumerate(lanes):
        state = _turned(wanted_sum - sum(shares) + shares[lane], -_LANE_TURNS[lane])
        for step in reversed(range(len(states) - 1)):
            number, mixed = 4 * step + lane, _turned(state * _OVER_P1, -13)
            needed = (mixed - states[step]) * _OVER_P2 & _MASK
            if differ_in_one_byte(needed, words[number]):
                place = ((needed ^ words[number]).bit_length() - 1) // 8
                yield 4 * number + place, needed >> 8 * place & 255
            state = mixed - words[number] * _P2


def _states(start: int, words: Sequence[int]) -> list[int]:
    """Returns the lane's state before each word, and after the last word."""
    states = [start]
    for word in words:
        states.append(_turned(states[-1] + word * _P2, 13) * _P1 & _MASK)
    return states


def _sum_of_lanes(data: bytes, striped: int, checksum: int) -> int:
    """Undoes the final mixing, and the steps for the bytes after the last whole stripe."""
    state = (checksum ^ checksum >> 16) * _OVER_P3 & _MASK
    state = (state ^ state >> 13 ^ state >> 26) * _OVER_P2 & _MASK
    state ^= state >> 15 ^ state >> 30
    whole_words = len(data) - len(data) % 4
    for byte in reversed(data[whole_words:]):
        state = _turned(state * _OVER_P1, -11) - byte * _P5
    for (word,) in reversed(list(struct.iter_unpack("<I", data[striped:whole_words]))):
        state = _turned(state * _OVER_P4, -17) - word * _P3
    return state - len(data)


def _turned(number: int, bits: int) -> int:
    """Rotates the low 32 bits to the left."""
    number, bits = number & _MASK, bits % 32
    return (number << bits | number >> 32 - bits) & _MASK
