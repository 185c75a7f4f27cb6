"""Tells whether the keys or commands after a hole resemble those that are certainly the file's own.

A value can hold a dump or an AOF. If damage destroys both ends of that value, its records stand between two
holes just as real records would. Such an island is kept only if something ties it to the file.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

SAMPLED_AT_AN_END = 200

_Island = TypeVar("_Island")

_NUMBER = re.compile(rb"(?<![A-Za-z0-9])[0-9a-fA-F-]{8,}(?![A-Za-z0-9])|\d+")
_FIRST_WORD = re.compile(rb"[^A-Za-z0-9]*[A-Za-z]*")
_LONGEST_NAME = 200
_MOST_RARE_FORMS = 0.1
_LEAST_SHARE = 0.75
_TELLING_ROW = 4
_COMPARED_VALUES = 20


class Sample(NamedTuple):
    """Describes a key or a command. `kind` is the key's encoding, or the command's name."""

    kind: Hashable
    key: bytes
    size: int


class Ends(NamedTuple):
    """Holds the first and the last records of an unbroken run."""

    head: Sequence[Sample]
    tail: Sequence[Sample]


def _pattern(sample: Sample) -> bytes:
    return _NUMBER.sub(b"0", sample.key[:_LONGEST_NAME])


# The forms go from the strictest to the loosest.
_FORMS: tuple[Callable[[Sample], Hashable], ...] = (
    lambda each: (each.kind, _pattern(each), each.size.bit_length()),
    lambda each: (each.kind, _pattern(each)),
    lambda each: (each.kind, _FIRST_WORD.findall(each.key[:_LONGEST_NAME])[0]),
    lambda each: (each.kind, len(each.key)),
)


class Similarity:
    """Compares samples by the strictest form in which the known samples resemble one another."""

    def __init__(self, known: Sequence[Sample]) -> None:
        tried = []
        for form_of in _FORMS:
            counts = Counter(map(form_of, known))
            # The share of forms that occur once is about the chance that the next record has a new one.
            tried.append((list(counts.values()).count(1) / max(len(known), 1), form_of, counts))
            if tried[-1][0] <= _MOST_RARE_FORMS:
                break
        rare_share, self._form_of, self._forms = min(reversed(tried), key=lambda each: each[0])
        self._is_telling = bool(known) and rare_share <= _MOST_RARE_FORMS

    def fits(self, sample: Sample) -> bool:
        return self._form_of(sample) in self._forms

    def fits_most(self, samples: Sequence[Sample]) -> bool:
        return bool(samples) and sum(map(self.fits, samples)) >= _LEAST_SHARE * len(samples)

    def begins_foreign(self, head: Sequence[Sample]) -> bool:
        return self._is_telling and len(head) > _TELLING_ROW and not any(map(self.fits, head[:_TELLING_ROW]))

    def first_familiar(self, samples: Iterable[tuple[int, Sample]]) -> int | None:
        """Given (place, sample) pairs, returns the place of the first of several in a row that fit."""
        row: list[int] = []
        for place, sample in samples:
            row = [*row, place] if self.fits(sample) else []
            if len(row) == _TELLING_ROW:
                break
        return row[0] if row else None


def resembling_the_file(
    islands: Mapping[_Island, Ends], own: Sequence[Sample], nested: Sequence[Sequence[Sample]]
) -> set[_Island]:
    """Returns the islands that are like the file's own records, and unlike each run that lies in a value."""
    known, tied = list(own), set[_Island]()
    nested = sorted(nested, key=len, reverse=True)[:_COMPARED_VALUES]
    pending = {
        island: ends
        for island, ends in islands.items()
        if not (nested and any(map(Similarity([*ends.head, *ends.tail]).fits_most, nested)))
    }
    while pending:
        similarity = Similarity(known)
        found = [island for island, ends in pending.items() if any(map(similarity.fits_most, ends))]
        if not found:
            break
        for island in found:
            head, tail = pending.pop(island)
            known += (*head, *tail) if similarity.fits_most(head) else tail
        tied.update(found)
    return tied
