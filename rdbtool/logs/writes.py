"""Reads the write commands of an AOF, each with its keys and the time at which it ran."""

from collections.abc import Iterator
from typing import NamedTuple

from rdbkit.aof._scan import Scanner
from rdbkit.aof.log import Log, Place
from rdbkit.protocol.reach import (
    READS_SOME_KEYS,
    SWEEPS,
    TRANSFERS,
    KeyName,
    Sweep,
    sweep_of,
    written_and_read,
)
from server.dataset import Replay

_REST_OF_SECOND_MS = 999


class Write(NamedTuple):
    place: Place
    end: int
    name: str  # The name is as in commands.txt, or empty for an unknown command.
    argv: list[bytes]
    db: int
    written: list[KeyName]
    read: list[KeyName]  # This leaves out the keys that are also written.
    sweep: Sweep | None
    earliest_ms: int | None  # This is None if the AOF does not say when the command ran.
    latest_ms: int
    in_transaction: bool
    is_skipped: bool
    unit: int  # Its transaction starts at this offset, or else the command itself.

    @property
    def is_as_sent(self) -> bool:
        """A server spells its own commands in capitals, and keeps the spelling of a client's commands."""
        return not self.argv[0].isupper()


class WriteReader:
    """Reads forward through one part of an AOF. A command with no time can have run as late as `now_ms`."""

    def __init__(self, log: Log, part: int, now_ms: int) -> None:
        self._part, self._now_ms = part, now_ms
        self._scanner = log.commands(part)
        self._assumed_ms = self._first_stamp_ms = log.assumed_opening_ms
        if self._assumed_ms >= 0:
            totals = (each.survey.totals for each in log.parts)
            self._first_stamp_ms = next(each.first_ms for each in totals if each.stamps)

    def writes_between(self, start: int, end: int) -> Iterator[Write]:
        scanner = self._scanner_at(start)
        scanner.end = end
        for argv in scanner:
            if scanner.verb.writes:
                yield self._write(argv)

    def _scanner_at(self, offset: int) -> Scanner:
        self._scanner.end = offset
        self._scanner.skip_all()
        return self._scanner

    def _write(self, argv: list[bytes]) -> Write:
        scanner = self._scanner
        db, signature = scanner.db, scanner.verb.signature
        name = "" if signature is None else signature.name
        read: list[KeyName]
        written, read = [(db, key) for key in scanner.written_keys()], []
        if written and signature and (name in READS_SOME_KEYS or name in TRANSFERS):
            written, read = written_and_read(signature, argv, db)
        return Write(
            Place(self._part, scanner.start),
            scanner.offset,
            name,
            argv,
            db,
            written,
            read,
            sweep_of(name, argv, db) if name in SWEEPS else None,
            None if scanner.time_ms < 0 else scanner.time_ms,
            self._latest_ms(scanner),
            scanner.in_transaction,
            scanner.verb.is_skipped,
            scanner.unit,
        )

    def _latest_ms(self, scanner: Scanner) -> int:
        if scanner.time_ms < 0:
            return self._now_ms
        if scanner.time_is_exact:
            return scanner.time_ms
        # The commands between a rewrite and the first stamp are only assumed to be from the base's second.
        is_assumed = scanner.time_ms == self._assumed_ms
        return (self._first_stamp_ms if is_assumed else scanner.time_ms) + _REST_OF_SECOND_MS


def writes_after(log: Log, start: Place, now_ms: int, stop: Place | None = None) -> Iterator[Write]:
    """Yields the writes from `start` on, and before `stop`."""
    stop = stop or log.end
    for part in range(start.part, min(stop.part + 1, len(log.parts))):
        end = min(stop, Place(part, log.parts[part].survey.end)).offset
        yield from WriteReader(log, part, now_ms).writes_between(
            start.offset if part == start.part else 0, end
        )


def run_script(replay: Replay, script: Write) -> Write:
    """Returns the script with the keys that it changed, which need not be the keys that it names."""
    replay.run_to(script.place)
    written, swept = replay.run_and_watch(Place(script.place.part, script.end))
    return script._replace(written=written, sweep=Sweep(swept) if swept else None)
