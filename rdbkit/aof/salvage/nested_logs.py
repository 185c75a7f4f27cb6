"""Finds the commands after a hole that could be those of a log inside a value."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from rdbkit.aof._scan import Scanner
from rdbkit.aof._seek import seek_offset
from rdbkit.aof.salvage.command_runs import Blind, Sifted
from rdbkit.damage.holes import CopyFinder
from rdbkit.damage.similarity import SAMPLED_AT_AN_END, Ends, Likeness, Sample, like_the_file
from rdbkit.errors import Damaged

_TAIL_BYTES = 256 << 10
_MOST_QUOTATIONS = 20


@dataclass(eq=False)
class _Stretch:
    """Runs with no hole between them, so that all are true ones or all lie in one value."""

    part: Sifted
    spans: list[range] = field(default_factory=list)
    hole: range = range(0)  # the one before it
    reach: int = 0  # the end of the hole after it

    def samples(self, start: int = 0) -> Iterator[tuple[int, Sample]]:
        """Yields the writes from that offset on, each with its own offset."""
        for span in (each for each in self.spans if each.stop > start):
            with suppress(Damaged):  # a quotation can end inside a command
                first = seek_offset(self.part.scanner(span.start, span.stop, 0), max(start, span.start))
                for words in (
                    scanner := self.part.scanner(span.stop if first is None else first, span.stop, 0)
                ):
                    if scanner.verb.writes or scanner.verb.signature is None:
                        key = (scanner.written_keys() or words[1:] or [b""])[0]
                        yield scanner.start, Sample(scanner.verb.name, key, scanner.offset - scanner.start)

    @cached_property
    def ends(self) -> Ends:
        head = [sample for _, sample in islice(self.samples(), SAMPLED_AT_AN_END)]
        last = self.samples(self.spans[-1].stop - _TAIL_BYTES) if self.spans else ()
        return Ends(head, [sample for _, sample in deque(last, SAMPLED_AT_AN_END)])

    @property
    def known(self) -> list[Sample]:
        head, tail = self.ends
        return [*head, *tail] if head != tail else [*head]

    @cached_property
    def totals(self) -> list[Scanner]:
        scanners = [self.part.scanner(span.start, span.stop, 0) for span in self.spans]
        for scanner in scanners:
            scanner.skip_all()
        return scanners

    @property
    def has_seals(self) -> bool:
        return any(each.seals for each in self.totals)

    @property
    def seconds(self) -> list[int]:
        """The first and the last time of each run that has any."""
        return [ms // 1000 for each in self.totals for ms in (each.first_ms, each.last_ms) if ms >= 0]


def undecided_spans(part: Sifted, *, is_in_a_value: bool) -> list[range]:
    """If `is_in_a_value`, a length before the commands claims them all, up to the end of the file."""
    opening, *later = _stretches(part)
    later = [each for each in later if each.spans]
    foreign = list(_split_off_foreign_starts(opening, later))
    for number, each in enumerate(later):
        if is_in_a_value or part.resync.opens_a_value(each.hole):
            foreign += later[number:]
            del later[number:]
            break
    sure = [opening] if opening.spans else []
    # A value would need a line's end after its last command.
    if later and later[-1].reach == 0 and part.end == part.source.size and not _goes_back(later[-1], sure):
        sure.append(later.pop())
    tied = _tied(part, later, sure, foreign) if later else set()
    undecided = [*foreign, *(each for each in later if each not in tied)]
    return [range(each.spans[0].start, each.reach or part.end) for each in undecided]


def _stretches(part: Sifted) -> list[_Stretch]:
    """The first is before any hole, and may be empty."""
    stretches = [_Stretch(part)]
    after: dict[Blind | None, _Stretch] = {None: stretches[0]}
    for blind in part.blinds:
        if blind.span.stop == part.end or part.resync.could_hide_a_length(blind.span):
            stretches[-1].reach = blind.span.stop
            stretches.append(_Stretch(part, hole=blind.span))
        after[blind] = stretches[-1]
    for run in part.runs:
        after[run.blind].spans.append(run.span)
    return stretches


def _tied(
    part: Sifted, islands: Sequence[_Stretch], sure: Sequence[_Stretch], foreign: Sequence[_Stretch]
) -> set[_Stretch]:
    finder = CopyFinder(part.source, part.end)
    unopposed = {
        each: each.ends
        for each in islands
        if not (_is_out_of_place(each, sure) or finder.is_copy(each.spans[0]))
    }
    longest = sorted(part.resync.quotations, key=lambda each: (-len(each), each.start))[:_MOST_QUOTATIONS]
    nested = [*foreign, *(_Stretch(part, [span]) for span in longest)]
    return like_the_file(
        unopposed, [sample for each in sure for sample in each.known], [each.known for each in nested]
    )


def _is_out_of_place(island: _Stretch, sure: Sequence[_Stretch]) -> bool:
    """Whether its seals or its times are not those of the log around it."""
    has_odd_times = bool(island.seconds) and not any(each.seconds for each in sure)
    return (
        has_odd_times or _goes_back(island, sure) or all(each.has_seals != island.has_seals for each in sure)
    )


def _goes_back(stretch: _Stretch, sure: Sequence[_Stretch]) -> bool:
    """A stored log was written before the command that stores it."""
    earlier = [
        each.seconds[-1] for each in sure if each.spans[0].start < stretch.spans[0].start and each.seconds
    ]
    return bool(earlier and stretch.seconds) and stretch.seconds[0] < earlier[-1]


def _split_off_foreign_starts(opening: _Stretch, later: Sequence[_Stretch]) -> Iterator[_Stretch]:
    """A value that holds a log without its last CR LF leads straight on into the true commands after it."""
    if not (opening.spans and later):
        return
    likeness = Likeness(opening.known)
    for stretch in later:
        head = [sample for _, sample in islice(stretch.samples(), SAMPLED_AT_AN_END)]
        if likeness.begins_foreign(head) and likeness.fits_most(stretch.ends.tail[-8:]):
            first, spans = likeness.first_familiar(stretch.samples()) or 0, stretch.spans
            stretch.spans = [range(max(each.start, first), each.stop) for each in spans if each.stop > first]
            del stretch.ends
            before = [range(each.start, min(each.stop, first)) for each in spans if each.start < first]
            yield _Stretch(stretch.part, before, reach=first)
