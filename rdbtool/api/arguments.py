"""Turns what a program passes into what the jobs take."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal, TypeAlias, TypeVar

from rdbkit.content.patterns import Pattern
from rdbkit.errors import BadArgument, Error
from rdbkit.kernels._filter import KeyFilter
from rdbkit.plain import as_bytes
from rdbkit.rdb.targets import Target, find_target
from rdbkit.text import BASE64_MARK, from_text
from rdbkit.values import TYPE_NAMES
from rdbtool.common.units import SECOND, parse_duration_ms, parse_moment_ms
from rdbtool.convert import edits
from rdbtool.convert.choices import Ttl
from rdbtool.convert.run import Plan

PathName: TypeAlias = str | os.PathLike[str]
Text: TypeAlias = str | bytes
Texts: TypeAlias = Text | Iterable[Text]
Names: TypeAlias = str | Iterable[str]
Moment: TypeAlias = datetime | str | int | float
Duration: TypeAlias = timedelta | str | int | float

Result = TypeVar("Result")
Choice = TypeVar("Choice", bound=StrEnum)


def each_of(given: Any) -> list[Any]:
    """One string is one item, and never a sequence of characters."""
    if given is None:
        return []
    return [given] if isinstance(given, str | bytes | int | os.PathLike) else [*given]


def bytes_of(given: Texts | None) -> list[bytes]:
    return [*map(as_bytes, each_of(given))]


def key_name(given: Text) -> bytes:
    """Takes a name as the results give it, which is Base64 if the name is binary."""
    try:
        return from_text(given) if isinstance(given, str) else as_bytes(given)
    except ValueError:
        raise BadArgument(f"a key name begins with {BASE64_MARK} but the rest is not Base64") from None


def moment_ms(moment: Moment | None) -> int | None:
    if isinstance(moment, datetime):
        return round(moment.timestamp() * SECOND)
    return None if moment is None else parse_moment_ms(str(moment))


def duration_ms(duration: Duration) -> int:
    """A number counts seconds."""
    if isinstance(duration, str):
        return parse_duration_ms(duration)
    if (seconds := duration.total_seconds() if isinstance(duration, timedelta) else duration) < 0:
        raise BadArgument("a duration cannot be negative")
    return round(seconds * SECOND)


def choice(kind: type[Choice], text: str, parameter: str) -> Choice:
    if text not in [*kind]:
        raise BadArgument(f"{parameter} is one of {', '.join(kind)}, and not {text!r}")
    return kind(text)


def target_named(name: str | None) -> Target | None:
    return None if name is None else find_target(name)


def pattern_of(given: Texts, *, fixed: bool, ignore_case: bool) -> Pattern:
    return Pattern(bytes_of(given), fixed, ignore_case).checked()


def unless(problem: Error | None, result: Result) -> Result:
    """A problem is raised and not returned, so that a program cannot overlook it."""
    if problem is not None:
        problem.result = result
        raise problem
    return result


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Chooses keys. None sets no condition, but an empty `dbs`, `keys`, `match` or `types` takes none."""

    dbs: int | Iterable[int] | None = None
    keys: Texts | None = None
    match: Texts | None = None
    types: Names | None = None
    exclude: Texts | None = None
    exclude_keys: Texts | None = None
    sample: float | None = None  # This is a share, so 0.01 is 1%.

    def __post_init__(self) -> None:
        # An iterator would be empty at the filter's second use.
        for name in ("dbs", "keys", "match", "types", "exclude", "exclude_keys"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(each_of(given)))
        if any(not isinstance(db, int) or db < 0 for db in each_of(self.dbs)):
            raise BadArgument("a database is a number from 0 on")
        for name in each_of(self.types):
            if name not in TYPE_NAMES:
                raise BadArgument(f"unknown type {name!r}; choose from {', '.join(TYPE_NAMES)}")


def key_filter(only: Filter | None) -> KeyFilter:
    only = only or Filter()
    listed = None if only.keys is None else [*map(key_name, each_of(only.keys))]
    return KeyFilter(
        dbs=each_of(only.dbs),
        match=bytes_of(only.match),
        exclude=bytes_of(only.exclude),
        types=each_of(only.types),
        listed=[] if () in (only.dbs, only.match, only.types) else listed,
        excluded_keys=map(key_name, each_of(only.exclude_keys)),
        sample=only.sample,
    )


@dataclass(frozen=True, kw_only=True)
class Edits:
    """Changes the data on its way."""

    ttl: Literal["keep", "drop", "shift"] = "keep"
    snapshot_time: Moment | None = None
    ttl_jitter: Duration = 0
    seed: int | None = None
    move_db: Mapping[int, int] = field(default_factory=dict)
    rename_prefix: Mapping[str, Text] | Mapping[bytes, Text] = field(default_factory=dict)
    drop_modules: Names = ()
    drop_functions: bool = False
    json_as_string: bool = False


def plan_of(
    only: Filter | None, given: Edits | None, target: str | None, modules: Names, allow_loss: bool
) -> Plan:
    given = given or Edits()
    ttl, jitter_ms = choice(Ttl, given.ttl, "ttl"), duration_ms(given.ttl_jitter)
    if (ttl is Ttl.DROP and jitter_ms) or (ttl is not Ttl.SHIFT and given.snapshot_time is not None):
        raise BadArgument("ttl_jitter cannot go with ttl='drop', and snapshot_time needs ttl='shift'")
    changes = edits.Edits(
        databases=dict(given.move_db),
        prefixes={as_bytes(old): as_bytes(new) for old, new in given.rename_prefix.items()},
        ttl=ttl,
        snapshot_at_ms=moment_ms(given.snapshot_time),
        jitter_ms=jitter_ms,
        seed=given.seed,
        dropped_modules=tuple(each_of(given.drop_modules)),
        drops_functions=given.drop_functions,
        json_as_string=given.json_as_string,
    )
    return Plan(
        target_named(target), key_filter(only), changes, modules=each_of(modules), allow_loss=allow_loss
    )
