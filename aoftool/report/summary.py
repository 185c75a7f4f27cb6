"""Scans an AOF and sums it up. The fields of these classes are the fields of `inspect --json`."""

from collections import Counter
from typing import Literal, TypedDict

from aoftool.report._census import Census
from aoftool.report._changes import Changes
from aoftool.report._key_table import KeyTable
from aoftool.report.change_scan import REMEMBERED_KEYS, Clock, clock_of, read_snapshot, scan, steps_of
from aoftool.report.effects import effect_of
from aoftool.report.incidents import Incident, incidents_in
from rdbkit.aof.log import Log, LogFile, Place
from rdbkit.text import printable, to_text
from rdbtool.common.units import SECOND
from rdbtool.logs.times import time_span
from rdbtool.report.prefixes import patterns_of


class File(TypedDict):
    name: str
    role: Literal["base", "incremental", "single"]
    bytes: int
    rdb_bytes: int
    rdb_version: int | None
    commands: int
    timestamps: int
    seals: int


class Times(TypedDict):
    first_ms: int
    last_ms: int


class Gap(Times):
    kind: Literal["untimed", "lost"]
    cause: str


class Timeline(TypedDict):
    first_ms: int
    step_ms: int
    writes: list[int]


class Activity(TypedDict):
    """Counts keys in steps of time, or in steps of writes if the times are missing or too few."""

    first_ms: int | None
    step_ms: int | None
    step_commands: int | None
    written: list[int]
    deletions: list[int]
    overwrites: list[int]
    type_changes: list[int]


class WrittenKey(TypedDict):
    db: int
    key: str
    writes: int


class WrittenPrefix(TypedDict):
    pattern: str
    writes: int


class Destructive(TypedDict):
    command: str  # This is DEL for a burst of deletions.
    position: str
    time_ms: int | None
    db: int
    argv: list[str] | None
    keys: int | None  # `keys` and `last_time_ms` are set only for a burst.
    last_time_ms: int | None
    is_migration: bool


class Summary(TypedDict):
    source: str
    files: list[File]
    bytes: int
    producer: str | None
    base_created_at_ms: int | None
    recoverable: Times | None
    spans: list[Times]
    gaps: list[Gap]
    is_followed: bool | None  # `is_followed` and `lag_ms` are set only for an archive.
    lag_ms: int | None
    commands: int
    writes: int
    commands_by_name: dict[str, int]
    unknown_commands: list[str]
    timeline: Timeline | None
    top_keys: list[WrittenKey]
    top_keys_exact: bool
    prefixes: list[WrittenPrefix]
    destructive: list[Destructive]
    destructive_count: int
    activity: Activity
    incidents: list[Incident]
    migrations: list[Incident]
    key_sampling: int  # Changes were followed for one key in this many, and their counts are scaled up.


def summarise(log: Log, top: int) -> Summary:
    """Covers the undamaged commands. Those of a text base are not counted as writes by clients."""
    table = KeyTable(REMEMBERED_KEYS)
    if log.parts:  # This pass also collects the base's facts, so it comes before anything asks for those.
        read_snapshot(log, 0, table)
    span = time_span(log)
    first_ms, step_ms, steps = steps_of(span)
    changes = Changes(table, effect_of, clock := clock_of(log, span))
    census, counts, unknown = Census(top, first_ms, step_ms, steps), Counter[str](), set()
    files = []
    scanners = scan(log, table, changes, lambda scanner, index: census.count(scanner, index, changes))
    for part, scanner in zip(log.parts, scanners, strict=True):
        files.append(_file(log, part, scanner.commands))
        counts += {printable(name): verb.count for name, verb in scanner.verbs.items()}
        unknown |= {printable(name) for name, verb in scanner.verbs.items() if verb.signature is None}
    writes, keys = census.finish()
    incidents, migrations = incidents_in(log, changes, clock, table.level)
    moves = [_bounds(log, each) for each in migrations]
    prefixes = sorted(patterns_of(census.prefixes), key=lambda prefix: (-prefix.keys, prefix.pattern))
    return Summary(
        source=log.name,
        files=files,
        bytes=sum(part.size for part in log.parts),
        producer=log.base_facts.producer if log.base_facts else None,
        base_created_at_ms=log.parts[0].created_at_ms if log.parts else None,
        recoverable=Times(first_ms=span.first_ms, last_ms=span.last_ms) if span else None,
        spans=[Times(first_ms=first, last_ms=last) for first, last in log.spans],
        gaps=[Gap(first_ms=first, last_ms=last, kind=kind, cause=why) for first, last, kind, why in log.gaps],
        lag_ms=log.lag_ms,
        is_followed=log.is_followed,
        commands=counts.total(),
        writes=census.writes,
        commands_by_name=dict(counts.most_common()),
        unknown_commands=sorted(unknown),
        timeline=Timeline(first_ms=first_ms, step_ms=step_ms, writes=writes) if any(writes) else None,
        top_keys=[WrittenKey(db=db, key=to_text(key), writes=count) for db, key, count in keys],
        top_keys_exact=census.is_exact,
        prefixes=[WrittenPrefix(pattern=to_text(each.pattern), writes=each.keys) for each in prefixes[:top]],
        destructive=[_destructive(log, moves, *event) for event in census.events],
        destructive_count=census.event_count,
        activity=_activity(changes, clock),
        incidents=incidents,
        migrations=migrations,
        key_sampling=1 << table.level,
    )


def _activity(changes: Changes, clock: Clock) -> Activity:
    deletions, overwrites, type_changes, *_, written = changes.by_step(clock.steps)
    return Activity(
        first_ms=None if clock.tick_commands else clock.origin_ms,
        step_ms=None if clock.tick_commands else clock.step_ticks * SECOND,
        step_commands=clock.step_ticks * clock.tick_commands or None,
        written=written,
        deletions=deletions,
        overwrites=overwrites,
        type_changes=type_changes,
    )


def _bounds(log: Log, window: Incident) -> tuple[Place, Place]:
    numbers = {printable(part.name): index for index, part in enumerate(log.parts)}

    def place(position: str) -> Place:
        name, _, offset = position.rpartition(":")
        return Place(numbers[name], int(offset))

    return place(window["position"]), place(window["before"]) if window["before"] else log.end


def _file(log: Log, part: LogFile, commands: int) -> File:
    base = log.manifest.base if log.manifest else None
    is_base = part.replaces_all or (base is not None and base.name == part.name)
    is_single = log.manifest is None and log.is_loadable
    return File(
        name=printable(part.name),
        role="single" if is_single else "base" if is_base else "incremental",
        bytes=part.size,
        rdb_bytes=part.survey.start,
        rdb_version=part.facts.version if part.facts else None,
        commands=commands,
        timestamps=part.survey.totals.stamps,
        seals=part.survey.totals.seals,
    )


def _destructive(
    log: Log,
    moves: list[tuple[Place, Place]],
    part: int,
    offset: int,
    time_ms: int,
    db: int,
    argv: list[bytes] | None,
    keys: int,
    last_ms: int,
) -> Destructive:
    return Destructive(
        command="DEL" if argv is None else printable(argv[0].upper()),
        position=log.position(Place(part, offset)),
        time_ms=None if time_ms < 0 else time_ms,
        db=db,
        argv=None if argv is None else [*map(to_text, argv)],
        keys=keys if argv is None else None,
        last_time_ms=last_ms if argv is None and last_ms >= 0 else None,
        is_migration=argv is None and any(start <= Place(part, offset) < end for start, end in moves),
    )
