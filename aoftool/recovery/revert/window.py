"""Finds the part of an AOF that a period or two positions mean, and says which of its writes are chosen."""

from dataclasses import dataclass, replace

from aoftool.recovery.positions import boundary_at, parse_position
from rdbkit.aof._seek import seek_time
from rdbkit.aof.log import Log, Place
from rdbkit.errors import BadArgument, OutOfRange
from rdbkit.kernels._filter import KeyFilter
from rdbtool.common.notices import notify
from rdbtool.common.units import SECOND, moment_text
from rdbtool.logs.times import OLDER_COPY, place_after, required_span
from rdbtool.logs.writes import Write

# With these, a cluster moves keys between its nodes.
_OF_MIGRATIONS = ("restore-asking", "trimslots", "cluster|flushslot")


@dataclass(frozen=True)
class Window:
    """The window has the commands from `start` on and before `stop`. Neither is inside a transaction."""

    log: Log
    start: Place
    stop: Place
    keys: KeyFilter
    commands: frozenset[bytes]  # These are in upper case. Without any, every command is chosen.

    @property
    def parts(self) -> range:
        return range(self.start.part, self.stop.part + 1)

    @property
    def has_gap(self) -> bool:
        return any(self.log.parts[index].replaces_all for index in self.parts[1:])

    def chooses(self, write: Write) -> bool:
        """Says whether the command is chosen, whatever its keys."""
        if not write.place < self.stop or write.is_skipped or write.name in _OF_MIGRATIONS:
            return False
        return self.chooses_names(write.argv[0].upper(), write.name)

    def chooses_names(self, logged: bytes, usual: str) -> bool:
        names = {logged, usual.upper().replace("|", " ").encode(), usual.partition("|")[0].upper().encode()}
        return not self.commands or not self.commands.isdisjoint(names)

    def in_newer(self, log: Log, keys: set[bytes]) -> "Window":
        """Returns the window for those keys in the AOF as it is now. Raises OutOfRange after a rewrite."""
        positions = [self.log.position(place) for place in (self.start, self.stop)]
        log = log.window(parse_position(log, positions[0]).part, len(log.parts) - 1)
        start, stop = (parse_position(log, each) for each in positions)
        return replace(self, log=log, start=start, stop=stop, keys=self.keys.with_keys(keys))


def window_in(
    log: Log,
    keys: KeyFilter,
    commands: frozenset[bytes],
    *,
    since_ms: int | None,
    until_ms: int | None,
    first: str | None,
    before: str | None,
) -> Window:
    """Given both a time and a position for one end, it takes the narrower window."""
    parts = [parse_position(log, text).part for text in (first, before) if text]
    parts += (log.part_at(moment - 1) for moment in (since_ms,) if moment is not None)
    log = log.window(min(parts), len(log.parts) - 1)
    end = Place(len(log.parts) - 1, log.parts[-1].survey.end)
    starts = [_start_at(log, since_ms, end)] if since_ms is not None else []
    starts += [_unit_start(log, first)] if first else []
    stops = [end, place_after(log, until_ms)] if until_ms is not None else [end]
    stops += [_unit_start(log, before)] if before else []
    start, stop = max(starts), min(stops)
    if first and before and stop < start:
        raise BadArgument(f"{first} is later than {before}")
    if log.parts[start.part].is_snapshot and start.offset < log.parts[start.part].survey.end:
        raise BadArgument(f"{log.position(start)} is inside the snapshot, whose commands no client sent")
    return Window(log, start, max(start, stop), keys, commands)


def _unit_start(log: Log, position: str) -> Place:
    return boundary_at(log, parse_position(log, position))


def _start_at(log: Log, since_ms: int, end: Place) -> Place:
    """A command that is dated only to its second belongs to the window if any of that second does."""
    span, grain = required_span(log), 1 if log.parts[-1].survey.totals.seals else SECOND
    just_before = since_ms // grain * grain - 1
    if just_before >= span.first_ms:
        return min(place_after(log, just_before), end)
    if since_ms < span.first_ms // grain * grain and not _has_every_write(log):
        cause = f"{moment_text(since_ms)} is too early: the AOF has the writes from {span}"
        raise OutOfRange(cause, path=log.name, hint=OLDER_COPY)
    if grain == SECOND and not _has_every_write(log):
        notify(
            f"The AOF's history begins in the second of {moment_text(span.first_ms)}, as the window does. "
            "Earlier writes of that second are not taken back."
        )
    for index, part in enumerate(log.parts):
        if (
            not part.is_snapshot
            and (offset := seek_time(log.commands(index), just_before, False)[0]) is not None
        ):
            return Place(index, offset)
    return end


def _has_every_write(log: Log) -> bool:
    """Says whether the AOF began with an empty server, has never been rewritten, and dates all commands."""
    base, facts = log.manifest.base if log.manifest else None, log.base_facts
    if not log.is_loadable or (base is not None and base.sequence > 1) or (facts and facts.encodings):
        return False
    return log.assumed_opening_ms >= 0 or not any(part.survey.totals.unstamped for part in log.parts[:2])
