"""Scans an AOF and sums it up. The fields of these classes are the fields of `inspect --json`."""

from collections import Counter
from typing import Literal, TypedDict

from aoftool.report._census import Census
from rdbkit.aof.log import Log, LogFile, Place
from rdbkit.text import printable, to_text
from rdbtool.common.units import DAY, HOUR, MINUTE, SECOND
from rdbtool.logs.times import Span, time_span
from rdbtool.report.prefixes import patterns_of

_MOST_STEPS = 48
_STEPS_MS = (
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(DAY << power for power in range(40)),
)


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


def summarise(log: Log, top: int) -> Summary:
    """Covers the undamaged commands. Those of a text base are not counted as writes by clients."""
    span = time_span(log)
    first_ms, step_ms, steps = _steps(span)
    census, counts, unknown = Census(top, first_ms, step_ms, steps), Counter[str](), set()
    files = []
    for index, part in enumerate(log.parts):
        scanner = log.commands(index)
        if part.is_snapshot:
            scanner.skip_all()
        else:
            census.count(scanner, index)
        files.append(_file(log, part, scanner.commands))
        counts += {printable(name): verb.count for name, verb in scanner.verbs.items()}
        unknown |= {printable(name) for name, verb in scanner.verbs.items() if verb.signature is None}
    writes, keys = census.finish()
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
        destructive=[_destructive(log, *event) for event in census.events],
        destructive_count=census.event_count,
    )


def _steps(span: Span | None) -> tuple[int, int, int]:
    """Returns the start, the length and the number of the timeline's steps."""
    if span is None:
        return 0, 1, 0
    step_ms = next(each for each in _STEPS_MS if span.last_ms // each - span.first_ms // each < _MOST_STEPS)
    return span.first_ms // step_ms * step_ms, step_ms, span.last_ms // step_ms - span.first_ms // step_ms + 1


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
    log: Log, part: int, offset: int, time_ms: int, db: int, argv: list[bytes] | None, keys: int, last_ms: int
) -> Destructive:
    return Destructive(
        command="DEL" if argv is None else printable(argv[0].upper()),
        position=log.position(Place(part, offset)),
        time_ms=None if time_ms < 0 else time_ms,
        db=db,
        argv=None if argv is None else [*map(to_text, argv)],
        keys=keys if argv is None else None,
        last_time_ms=last_ms if argv is None and last_ms >= 0 else None,
    )
