"""What a damaged range looks like, in a dump or a log."""

from itertools import islice, takewhile
from typing import Literal, TypeAlias

from rdbkit.inputs import Input
from rdbkit.ranges import blocks, find_all, read_range

Look: TypeAlias = Literal["zeros", "garbage", "cut", "repeat", "changed", "malformed"]

_ZERO_RUN = bytes(32)
_PROBE_BYTES = 256
_MARGIN_BYTES = 128
_SHORTEST_COPY = 512  # a sector
_LONGEST_COPY = 1 << 20
_WIDEST_SEAM = 64 << 10
_LEAST_SEARCH_BYTES = 1 << 30
_SEARCHES_OF_A_FILE = 16


def look_of(source: Input, start: int, end: int) -> Look:
    has_zeros = any(_ZERO_RUN in block for _, block in blocks(source, start, end, len(_ZERO_RUN)))
    return "zeros" if has_zeros else "garbage"


class CopyFinder:
    """A misdirected write leaves a block that also stands elsewhere in the file, and that parses well."""

    def __init__(self, source: Input, size: int) -> None:
        self._source, self._size = source, size
        self._allowance = max(_LEAST_SEARCH_BYTES, _SEARCHES_OF_A_FILE * size)  # keeps the time linear

    def beside(self, gap: range) -> range | None:
        """The copy that begins or ends in the gap. What repeats on both sides of it was written so."""
        if len(gap) > _WIDEST_SEAM or look_of(self._source, gap.start, gap.stop) == "zeros":
            return None
        after, before = gap.stop + _MARGIN_BYTES, gap.start - _MARGIN_BYTES - _PROBE_BYTES
        for probe, across in ((after, before), (before, after)):
            shift = self._shift_to_twin(probe)
            if shift is None or self._agreeing(across, _PROBE_BYTES, shift) == _PROBE_BYTES:
                continue
            reach = _LONGEST_COPY + 1
            copy = range(
                probe - self._agreeing(probe, -reach, shift), probe + self._agreeing(probe, reach, shift)
            )
            touches = copy.start <= gap.stop and copy.stop >= gap.start
            if touches and _SHORTEST_COPY <= len(copy) <= _LONGEST_COPY:
                return copy
        return None

    def _shift_to_twin(self, offset: int) -> int | None:
        """None if it has several too, since the file is then repetitive by nature."""
        if not 0 <= offset <= self._size - _PROBE_BYTES or self._allowance < self._size:
            return None
        self._allowance -= self._size
        places = find_all(
            self._source, read_range(self._source, offset, offset + _PROBE_BYTES), 0, self._size
        )
        twins = list(islice((at for at in places if at != offset), 2))
        return twins[0] - offset if len(twins) == 1 else None

    def _agreeing(self, offset: int, reach: int, shift: int) -> int:
        """How many bytes from there on, or back if `reach` is negative, are the same `shift` further."""
        start, end = sorted((offset, offset + reach))
        ours, theirs = (read_range(self._source, start + each, end + each) for each in (0, shift))
        pairs = zip(ours[::-1], theirs[::-1], strict=False) if reach < 0 else zip(ours, theirs, strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
