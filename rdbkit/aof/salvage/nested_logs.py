"""Finds commands after a hole that could belong to another AOF stored inside a value."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from rdbkit.aof._scan import Scanner
from rdbkit.aof._seek import seek_offset
from rdbkit.aof.salvage.command_runs import CommandRuns, UnreadableRange
from rdbkit.damage.holes import CopyFinder
from rdbkit.damage.similarity import SAMPLED_AT_AN_END, Ends, Sample, Similarity, resembling_the_file
from rdbkit.errors import Damaged

_TAIL_BYTES = 256 << 10
_MOST_QUOTATIONS = 20


@dataclass(eq=False)
class _RunGroup:
    """Holds runs with no hole between them, so either all are the file's own or all lie in one value."""

    part: CommandRuns
    spans: list[range] = field(default_factory=list)
    hole: range = range(0)  # This hole comes before the runs.
    reach: int = 0  # The hole after the runs ends here.

    def samples(self, start: int = 0) -> Iterator[tuple[int, Sample]]:
        """Yields the writes from that offset on, each with its own offset."""
        for span in (each for each in self.spans if each.stop > start):
            with suppress(Damaged):  # An AOF inside a value can end in the middle of a command.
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
        """Lists the first and the last time of each run that has times."""
        return [ms // 1000 for each in self.totals for ms in (each.first_ms, each.last_ms) if ms >= 0]


def undecided_spans(part: CommandRuns, *, is_in_a_value: bool) -> list[range]:
    """`is_in_a_value` means that an earlier length claims all the commands, up to the end of the file."""
    opening, *later = _run_groups(part)
    later = [each for each in later if each.spans]
    foreign = list(_split_off_foreign_starts(opening, later))
    for number, each in enumerate(later):
        if is_in_a_value or part.resync.opens_a_value(each.hole):
            foreign += later[number:]
            del later[number:]
            break
    sure = [opening] if opening.spans else []
    # If these commands were in a value, a CR LF would follow the last of them.
    if later and later[-1].reach == 0 and part.end == part.source.size and not _goes_back(later[-1], sure):
        sure.append(later.pop())
    tied = _tied(part, later, sure, foreign) if later else set()
    undecided = [*foreign, *(each for each in later if each not in tied)]
    return [range(each.spans[0].start, each.reach or part.end) for each in undecided]


def _run_groups(part: CommandRuns) -> list[_RunGroup]:
    """Groups the runs. The first group comes before any hole, and may be empty."""
    groups = [_RunGroup(part)]
    after: dict[UnreadableRange | None, _RunGroup] = {None: groups[0]}
    for unreadable in part.unreadable_ranges:
        if unreadable.span.stop == part.end or part.resync.could_hide_a_length(unreadable.span):
            groups[-1].reach = unreadable.span.stop
            groups.append(_RunGroup(part, hole=unreadable.span))
        after[unreadable] = groups[-1]
    for run in part.runs:
        after[run.unreadable].spans.append(run.span)
    return groups


def _tied(
    part: CommandRuns, islands: Sequence[_RunGroup], sure: Sequence[_RunGroup], foreign: Sequence[_RunGroup]
) -> set[_RunGroup]:
    finder = CopyFinder(part.source, part.end)
    unopposed = {
        each: each.ends
        for each in islands
        if not (_is_out_of_place(each, sure) or finder.is_copy(each.spans[0]))
    }
    longest = sorted(part.resync.quotations, key=lambda each: (-len(each), each.start))[:_MOST_QUOTATIONS]
    nested = [*foreign, *(_RunGroup(part, [span]) for span in longest)]
    return resembling_the_file(
        unopposed, [sample for each in sure for sample in each.known], [each.known for each in nested]
    )


def _is_out_of_place(island: _RunGroup, sure: Sequence[_RunGroup]) -> bool:
    """Returns whether the island's seals or times do not fit the AOF around it."""
    has_odd_times = bool(island.seconds) and not any(each.seconds for each in sure)
    return (
        has_odd_times or _goes_back(island, sure) or all(each.has_seals != island.has_seals for each in sure)
    )


def _goes_back(group: _RunGroup, sure: Sequence[_RunGroup]) -> bool:
    """An AOF inside a value is older than the command that stores it, so its times go back."""
    earlier = [
        each.seconds[-1] for each in sure if each.spans[0].start < group.spans[0].start and each.seconds
    ]
    return bool(earlier and group.seconds) and group.seconds[0] < earlier[-1]


def _split_off_foreign_starts(opening: _RunGroup, later: Sequence[_RunGroup]) -> Iterator[_RunGroup]:
    """A value that holds an AOF without its last CR LF runs straight into the real commands after it."""
    if not (opening.spans and later):
        return
    similarity = Similarity(opening.known)
    for group in later:
        head = [sample for _, sample in islice(group.samples(), SAMPLED_AT_AN_END)]
        if similarity.begins_foreign(head) and similarity.fits_most(group.ends.tail[-8:]):
            first, spans = similarity.first_familiar(group.samples()) or 0, group.spans
            group.spans = [range(max(each.start, first), each.stop) for each in spans if each.stop > first]
            del group.ends
            before = [range(each.start, min(each.stop, first)) for each in spans if each.start < first]
            yield _RunGroup(group.part, before, reach=first)
