"""Defines the public functions that only read."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

from rdbkit.api import Origin, RdbFile
from rdbkit.content.findings import Match
from rdbkit.errors import BadArgument
from rdbkit.plain import as_bytes
from rdbkit.rdb.read._records import Record
from rdbtool.api.arguments import (
    Duration,
    Filter,
    Names,
    PathName,
    Text,
    Texts,
    bytes_of,
    duration_ms,
    each_of,
    key_filter,
    key_name,
    pattern_of,
    target_named,
    unless,
)
from rdbtool.api.endpoints import AnySource, name_and_options, readers_of
from rdbtool.diff.compare import Difference
from rdbtool.diff.facets import Rules
from rdbtool.diff.memory import MemoryDiff, compare_memory
from rdbtool.diff.run import Diff, PrefixDifferences
from rdbtool.explore import get as getting
from rdbtool.explore import grep as searching
from rdbtool.explore.coverage import warn_of_missing_data
from rdbtool.report._patterns import PrefixRules
from rdbtool.verify.gates import Gates
from rdbtool.verify.run import Verification, verify_named

if TYPE_CHECKING:
    from rdbtool.diff.log_divergence import LogDivergence


@contextmanager
def open_source(source: AnySource, *, only: Filter | None = None) -> Iterator[RdbFile]:
    """Opens any source for one pass. Only a finished iteration proves that the source is whole."""
    with readers_of([source], selection := key_filter(only)) as (reader,):
        yield RdbFile(reader, selection)
        warn_of_missing_data(reader.facts)


def get(source: AnySource, key: Text, *, db: int | None = None) -> Record | None:
    """Returns None for an absent key. Without `db`, a key that is in several databases is refused."""
    name, dbs = key_name(key), each_of(Filter(dbs=db).dbs)
    with readers_of([source], getting.selection_for(name, dbs)) as (reader,):
        origin = Origin.of(reader)
        if not (records := getting.get(reader, name, dbs)):
            return None
    (record := getting.only_one(records))._origin = origin
    return record


def grep(
    pattern: Texts,
    source: AnySource,
    *,
    only: Filter | None = None,
    fixed: bool = False,
    ignore_case: bool = False,
    decode: bool = True,
    first_only: bool = False,
    allow_unsearched: bool = False,
    on_match: Callable[[Match], object] | None = None,
) -> searching.Searched:
    """Finds the strings that match. They are kept in the result, unless `on_match` takes them one by one.

    Raises Incomplete if a value could not be searched.
    """
    wanted, matches = pattern_of(pattern, fixed=fixed, ignore_case=ignore_case), list[Match]()
    with readers_of([source], selection := key_filter(only)) as (reader,):
        note = on_match or matches.append
        found = searching.grep(reader, wanted, selection, note, decodes=decode, first_only=first_only)
    return unless(None if allow_unsearched else found.problem, replace(found, matches=matches))


def verify(
    source: AnySource,
    *,
    target: str | None = None,
    modules: Names = (),
    max_age: Duration | None = None,
    min_keys: int | None = None,
    boot: PathName | None = None,
) -> Verification:
    """Checks a source to its end. Raises Damaged for damage, and Finding if it fails a gate."""
    if (stated := each_of(modules)) and target is None:
        raise BadArgument("modules has no effect without target")
    gates = Gates(target_named(target), stated, None if max_age is None else duration_ms(max_age), min_keys)
    found = verify_named(*name_and_options(source), gates, None if boot is None else os.fspath(boot), None)
    return unless(found.problem, found)


@dataclass(frozen=True)
class Differences:
    """Is true if the datasets differ. The counts are whole, even if a limit cut `differences` short."""

    sources: list[str]
    added: int
    removed: int
    changed: int
    differences: list[Difference]
    prefixes: list[PrefixDifferences]
    logs: "LogDivergence | None"

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed)


def diff(
    a: AnySource,
    b: AnySource,
    *,
    only: Filter | None = None,
    ttl_tolerance: Duration = 0,
    ignore_ttl: bool = False,
    bookkeeping: bool = False,
    max_changes: int = 10,
    limit: int | None = None,
    separators: Text = "",
    prefixes: Texts = (),
) -> Differences:
    """Compares two datasets. It lists up to `limit` keys, and up to `max_changes` changes in each."""
    tolerance_ms = None if ignore_ttl else min(duration_ms(ttl_tolerance), sys.maxsize)
    rules = Rules(tolerance_ms, bookkeeping, min(max_changes, sys.maxsize - 1))
    with readers_of([a, b], selection := key_filter(only), rereadable=True) as (first, second):
        found = Diff(first, second, selection, rules, _prefix_rules(separators, prefixes))
        logs = found.log_divergence()
        listed = [*islice(differences := found.differences(), limit)]
        for _ in differences:
            pass
    return Differences(
        found.sources, **found.counts, differences=listed, prefixes=found.prefixes(), logs=logs
    )


def diff_memory(
    a: AnySource,
    b: AnySource,
    *,
    only: Filter | None = None,
    top: int = 10,
    target: str | None = None,
    separators: Text = "",
    prefixes: Texts = (),
) -> MemoryDiff:
    """Finds the change in memory of each prefix, and the `top` keys that grew most."""
    holder, rules = target_named(target), _prefix_rules(separators, prefixes)
    with readers_of([a, b], selection := key_filter(only)) as (first, second):
        return compare_memory(first, second, selection, top=top, target=holder, rules=rules)


def _prefix_rules(separators: Text, globs: Texts) -> PrefixRules:
    return PrefixRules(separators=as_bytes(separators), globs=bytes_of(globs))
