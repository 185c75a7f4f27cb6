"""Checks the chosen commands of one file before they are copied, and counts them."""

from collections import Counter
from collections.abc import Iterable, Iterator

from aoftool.recovery.selection import Selection
from rdbkit.aof._scan import Scanner
from rdbkit.aof.flaws import Flaw, LogDamage
from rdbkit.aof.locate import is_emptied_base
from rdbkit.aof.log import LogFile, Place
from rdbtool.data_directory.health import malformed_commands


def torn_tail_of(selection: Selection, index: int) -> LogDamage | None:
    """Returns what a crash left after the chosen commands. Any other damage among them is raised."""
    log, part = selection.log, selection.log.parts[index]
    if is_emptied_base(part.name, part.size):
        raise LogDamage(Flaw.EMPTY_BASE, "the snapshot is empty", path=part.source.name, offset=0)
    if selection.stop <= Place(index, part.survey.end) or (damage := log.damage_in(index)) is None:
        return None
    # No crash tears a base, since it gets its name only when it is whole. A torn one lacks keys.
    if part.is_snapshot or not damage.flaw.is_left_by_a_crash:
        raise damage
    return damage


def checked_commands(selection: Selection, index: int) -> Counter[bytes]:
    """Counts the chosen commands by name, and raises LogDamage if a server would not load them as written."""
    log, part = selection.log, selection.log.parts[index]
    chosen, (_, end, totals, damage) = list(selection.ranges_in(index)), part.survey
    others = [*selection.skipped_in(index), range(selection.end_in(index), end)]
    is_sound = damage is None and not any(malformed_commands(log, index, totals))
    # The survey has counted the whole file, so only the shorter side is read again.
    if is_sound and sum(map(len, others)) <= sum(map(len, chosen)):
        return _counts([totals]) - _counts(_scanned(part, others))
    counts = Counter[bytes]()
    for scanner in _scanned(part, chosen):
        if problems := list(malformed_commands(log, index, scanner)):
            raise min(problems, key=lambda each: each.offset or 0)
        counts += _counts([scanner])
    return counts


def _scanned(part: LogFile, spans: Iterable[range]) -> Iterator[Scanner]:
    for span in filter(None, spans):
        (scanner := part.scanner(span)).skip_all()
        yield scanner


def _counts(scanners: Iterable[Scanner]) -> Counter[bytes]:
    return sum(
        (Counter({name: verb.count for name, verb in each.verbs.items()}) for each in scanners), Counter()
    )
