"""Searches for one changed byte in an LZ4 frame whose blocks have no checksums.

Older backups are such frames. The change may lie in any block, and its copies anywhere after it. The CRC-64
of a dump or a seal locates it if the content has kept its size. Otherwise the changes near the first broken
record are tried. The checksum of the frame's content then confirms the result.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from xxhash import xxh32

from rdbkit.compressed._crc_search import Depth, Weights
from rdbkit.compressed._sequences import length_changes, place_of
from rdbkit.compressed.first_fault import Fault
from rdbkit.compressed.lz4_content import content_of, empty_history, next_history
from rdbkit.compressed.lz4_frames import HISTORY_BYTES, Block, Frame
from rdbkit.damage.ranges import blocks, read_range
from rdbkit.io.inputs import Input

# Trials may decode and hash this many bytes in all. That keeps the time linear when nothing is found.
_LEAST_WORK_BYTES = 4 << 30
_PASSES_OVER_THE_CONTENT = 100
_TRIAL_OVERHEAD_BYTES = 32 << 10

_NEAR_BYTES = 2 << 10
_NEAREST_BITS = 2000
_SMALL_CONTENT_BYTES = 8 << 20


class Flip(NamedTuple):
    number: int
    block: Block  # The block includes the change.
    odds: float = 0.0  # This is the probability that the checksums agree by chance.


class FlipSearch:
    """`content` is what the frame decodes to, and `offsets` are the starts of its blocks in `content`."""

    def __init__(self, stored: Input, frame: Frame, content: Input, offsets: list[int], fault: Fault) -> None:
        self._stored, self._frame, self._content, self._offsets = stored, frame, content, offsets
        self._fault, self._last = fault, len(frame.blocks) - 1
        self._allowance = _LEAST_WORK_BYTES + _PASSES_OVER_THE_CONTENT * offsets[-1]
        self._trials = 0
        self._digests: dict[int, xxh32] = {}

    def run(self) -> Flip | None:
        damaged = [number for number, block in enumerate(self._frame.blocks) if block.size is None]
        if len(damaged) > 1 or any(block.is_cut or not block.is_one for block in self._frame.blocks):
            return None
        return next(self._in_damaged_block(damaged[0]) if damaged else self._in_any_block(), None)

    def _in_damaged_block(self, number: int) -> Iterator[Flip]:
        flips = list(self._changed_lengths(number))
        if flips and self._fault.syndrome and number < self._last:
            yield from self._confirmed(self._explaining(number, flips))
        yield from self._tried(iter(flips))

    def _in_any_block(self) -> Iterator[Flip]:
        near = self._last if self._fault.near is None else self._block_at(self._fault.near)
        is_small = self._offsets[-1] <= _SMALL_CONTENT_BYTES
        yield from self._confirmed(self._weighed(Depth.LITERALS, near))
        bits = self._flipped_bits(near) if self._fault.span != range(self._offsets[-1]) else iter(())
        yield from self._tried(islice(bits, _NEAREST_BITS))
        if self._fault.near is not None:
            yield from self._tried(self._changed_lengths(near))
        if near > 0:
            yield from self._confirmed(self._weighed(Depth.DISTANCE_BITS, near - 1))
            yield from self._confirmed(self._weighed(Depth.DISTANCE_BYTES, near)) if is_small else ()
        yield from self._tried(bits)
        if self._fault.near is None or near != self._last:
            yield from self._tried(self._changed_lengths(self._last))

    def _confirmed(self, flips: Iterator[Flip]) -> Iterator[Flip]:
        """These flips make a CRC-64 right, so they need no other checksum if the frame has none."""
        return flips if self._frame.checksum is None else (each for each in flips if self._passes(each))

    def _tried(self, flips: Iterator[Flip]) -> Iterator[Flip]:
        for flip in flips if self._frame.checksum is not None else ():
            if self._allowance <= 0:
                return
            self._trials += 1
            if self._passes(flip):
                yield flip._replace(odds=self._trials / 2**32)

    def _passes(self, flip: Flip) -> bool:
        """Returns whether the frame's checksum is right with that flip."""
        start = self._offsets[flip.number]
        if flip.number not in self._digests:
            self._digests[flip.number] = xxh32()
            for _, data in blocks(self._content, 0, start):
                self._digests[flip.number].update(data)
        digest, history = self._digests[flip.number].copy(), self._history_of(flip.number)
        for block in (flip.block, *self._frame.blocks[flip.number + 1 :]):
            digest.update(content := content_of(block, block.data_in(self._stored), history))
            history = next_history(history, content)
            self._allowance -= len(content) + _TRIAL_OVERHEAD_BYTES
        return digest.intdigest() == self._frame.checksum

    def _weighed(self, depth: Depth, thorough: int) -> Iterator[Flip]:
        """Yields the changes that make the CRC-64 right. The block `thorough` is searched most deeply."""
        span = self._fault.span
        if not self._fault.syndrome:
            return
        weights = Weights(span, self._fault.syndrome)
        for number in reversed(range(self._block_at(span.start), self._block_at(span.stop - 1) + 1)):
            for place, byte in self._weigh(
                weights, number, Depth.DISTANCE_BYTES if number == thorough else depth
            ):
                yield from self._flip(number, place, byte)

    def _weigh(self, weights: Weights, number: int, depth: Depth) -> list[tuple[int, int]]:
        block, content = self._frame.blocks[number], self._content_of(number)
        weights.enter(self._offsets[number], len(content))
        window = self._history_of(number) + content
        return weights.changes(block.data_in(self._stored), block.is_stored, window, depth)

    def _explaining(self, number: int, flips: list[Flip]) -> Iterator[Flip]:
        """Yields those flips of a damaged block that make the CRC-64 right."""
        weights = Weights(self._fault.span, self._fault.syndrome)
        for later in range(self._last, number, -1) if self._frame.format.is_linked else ():
            self._weigh(weights, later, Depth.LITERALS)
        present, history = self._content_of(number), self._history_of(number)
        weights.enter(self._offsets[number], len(present))
        for flip in flips:
            self._allowance -= 2 * len(present)
            if self._allowance <= 0:
                return
            proposed = content_of(flip.block, flip.block.data_in(self._stored), history)
            if weights.is_explained_by(present, proposed):
                yield flip

    def _changed_lengths(self, number: int) -> Iterator[Flip]:
        """Yields the changes after which the block has a possible size, those nearest the fault first."""
        block, size = self._frame.blocks[number], self._offsets[number + 1] - self._offsets[number]
        data = block.data_in(self._stored)
        if number == self._last:
            other = block._replace(is_stored=not block.is_stored)
            if other_size := self._frame.size_of(other, data):
                yield Flip(number, other._replace(size=other_size))
        if block.is_stored:
            return
        sizes = (
            range(1, self._frame.format.largest_block + 1) if number == self._last else range(size, size + 1)
        )
        near = (
            size if self._fault.near is None else min(max(self._fault.near - self._offsets[number], 0), size)
        )
        history_bytes, found = len(empty_history(self._frame)), set[tuple[int, int, int]]()
        # The last block's size rules out no change.
        reach_of_bytes = _NEAR_BYTES if number == self._last else HISTORY_BYTES
        for reach, only_bits in ((HISTORY_BYTES, True), (reach_of_bytes, False)):
            offsets = range(max(near - reach, 0), near + reach)
            changes = set(length_changes(data, history_bytes, sizes, offsets, only_bits)) - found
            for _, place, byte in sorted(changes, key=lambda each: (abs(each[0] - near), each)):
                yield from self._flip(number, place, byte, data)
            found |= changes

    def _flipped_bits(self, near: int) -> Iterator[Flip]:
        """Yields every one-bit flip around the fault, or anywhere if the frame is small enough."""
        lengths = [block.length for block in self._frame.blocks]
        if self._fault.near is None:
            cost = 8 * sum(lengths) * (self._offsets[-1] + _TRIAL_OVERHEAD_BYTES)
            places = self._places_from(0, 0) if cost <= self._allowance else iter(())
        else:
            block, offset = self._frame.blocks[near], self._fault.near - self._offsets[near]
            place = offset if block.is_stored else place_of(block.data_in(self._stored), offset)
            places = _in_turns(self._places_from(near, place), self._places_before(near, place))
        for number, place in places:
            data = self._frame.blocks[number].data_in(self._stored)
            for bit in range(8):
                yield from self._flip(number, place, data[place] ^ 1 << bit, data)

    def _places_from(self, first: int, start: int) -> Iterator[tuple[int, int]]:
        for number in range(first, self._last + 1):
            length = self._frame.blocks[number].length
            yield from ((number, place) for place in range(start if number == first else 0, length))

    def _places_before(self, last: int, stop: int) -> Iterator[tuple[int, int]]:
        for number in reversed(range(last + 1)):
            length = self._frame.blocks[number].length
            yield from (
                (number, at) for at in reversed(range(min(stop, length) if number == last else length))
            )

    def _flip(self, number: int, place: int, byte: int, data: bytes | None = None) -> Iterator[Flip]:
        """Yields that change, if the block is valid with it and keeps its place among the others."""
        block = self._frame.blocks[number]
        data = data or block.data_in(self._stored)
        size = self._frame.size_of(block, data[:place] + bytes([byte]) + data[place + 1 :])
        self._allowance -= len(data)
        if size and (number == self._last or size == self._offsets[number + 1] - self._offsets[number]):
            yield Flip(number, block._replace(size=size, change=(place, byte)))

    def _block_at(self, offset: int) -> int:
        return min(bisect_right(self._offsets, offset) - 1, self._last)

    def _content_of(self, number: int) -> bytes:
        return read_range(self._content, self._offsets[number], self._offsets[number + 1])

    def _history_of(self, number: int) -> bytes:
        history, start = empty_history(self._frame), self._offsets[number]
        return history and next_history(history, read_range(self._content, start - HISTORY_BYTES, start))


def _in_turns(
    first: Iterator[tuple[int, int]], second: Iterator[tuple[int, int]]
) -> Iterator[tuple[int, int]]:
    return filter(None, chain.from_iterable(zip_longest(first, second)))
