"""Classifies a damaged range in a dump or an AOF, and finds blocks that were written twice."""

from itertools import islice, takewhile
from typing import Literal, TypeAlias

from rdbkit.damage.ranges import blocks, find_all, read_range
from rdbkit.io.inputs import Input

Look: TypeAlias = Literal["zeros", "garbage", "cut", "repeat", "changed", "malformed"]

_ZERO_RUN = bytes(32)
_PROBE_BYTES = 256
_MARGIN_BYTES = 128
_SHORTEST_COPY = 512  # This is one disk sector.
LONGEST_COPY = 1 << 20
_WIDEST_SEAM = 64 << 10
_LEAST_SEARCH_BYTES = 1 << 30
_SEARCHES_OF_A_FILE = 16


def look_of(source: Input, start: int, end: int) -> Look:
    has_zeros = any(_ZERO_RUN in block for _, block in blocks(source, start, end, len(_ZERO_RUN)))
    return "zeros" if has_zeros else "garbage"


class CopyFinder:
    """Finds misdirected writes. Each leaves a block that parses well and is also elsewhere in the file."""

    def __init__(self, source: Input, size: int) -> None:
        self._source, self._size, self._originals = source, size, list[range]()
        # This budget keeps the time linear.
        self._allowance = max(_LEAST_SEARCH_BYTES, _SEARCHES_OF_A_FILE * size)

    def beside(self, gap: range) -> range | None:
        """Returns a copied block that begins or ends in the gap.

        Data that repeats on both sides of the gap, or many times, was written that way and is not a copy.
        """
        if len(gap) > _WIDEST_SEAM or look_of(self._source, gap.start, gap.stop) == "zeros":
            return None
        probes = gap.stop + _MARGIN_BYTES, gap.start - _MARGIN_BYTES - _PROBE_BYTES
        twins = [(probe, twin) for probe in probes for twin in self._twins_of(probe)]
        if len(twins) != 1 or any(twins[0][0] in each for each in self._originals):
            return None
        ((probe, twin),), reach = twins, LONGEST_COPY + 1
        back, on = (self._agreeing(probe, each, twin - probe) for each in (-reach, reach))
        if not (probe - back <= gap.stop and gap.start <= probe + on and _SHORTEST_COPY <= back + on < reach):
            return None
        self._originals.append(range(twin - back, twin + on))
        return range(probe - back, probe + on)

    def is_copy(self, span: range) -> bool:
        """Returns whether both ends of `span` occur exactly once more in the file, equally far apart."""
        if len(span) < _SHORTEST_COPY or len(twins := self._twins_of(span.start)) != 1:
            return False
        return self._twins_of(span.stop - _PROBE_BYTES) == [twins[0] + len(span) - _PROBE_BYTES]

    def _twins_of(self, offset: int) -> list[int]:
        """Returns up to two other offsets that hold the same bytes as `offset`."""
        if not 0 <= offset <= self._size - _PROBE_BYTES or self._allowance < self._size:
            return []
        self._allowance -= self._size
        probe = read_range(self._source, offset, offset + _PROBE_BYTES)
        return list(islice((at for at in find_all(self._source, probe, 0, self._size) if at != offset), 2))

    def _agreeing(self, offset: int, reach: int, shift: int) -> int:
        """Counts the bytes from `offset` that recur `shift` later. A negative `reach` counts backwards."""
        start, end = sorted((offset, offset + reach))
        ours, theirs = (read_range(self._source, start + each, end + each) for each in (0, shift))
        pairs = zip(ours[::-1], theirs[::-1], strict=False) if reach < 0 else zip(ours, theirs, strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
