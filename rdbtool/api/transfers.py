"""Defines the public functions that write to files, stores and servers."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, cast

from rdbkit.errors import BadArgument
from rdbkit.io.durable import check_output
from rdbkit.io.encryption import recipients_of
from rdbkit.stored.writing import Packing
from rdbtool.api.arguments import (
    Duration,
    Edits,
    Filter,
    Names,
    PathName,
    Texts,
    choice,
    duration_ms,
    each_of,
    pattern_of,
    plan_of,
    unless,
)
from rdbtool.api.endpoints import (
    AnySource,
    Location,
    Server,
    destination_of,
    name_and_options,
    rdb_outputs,
    readers_of,
)
from rdbtool.backups.cycle import CyclePlan, usual_cache
from rdbtool.backups.retention import PERIODS
from rdbtool.backups.run import BackupDestination, BackupPlan, Outcome, run_backup
from rdbtool.common.notices import notify
from rdbtool.common.paths import source_paths, store_named
from rdbtool.common.units import now_ms
from rdbtool.convert import run
from rdbtool.convert.choices import OnConflict, OnExisting, OnUnsearched
from rdbtool.convert.exclusion import Exclusion
from rdbtool.convert.report import Conversion
from rdbtool.convert.slots import parse_ranges, parse_split, shard_file_name
from rdbtool.live.disk_syncs import USUAL_MAX_SHRINK
from rdbtool.load.run import Loaded, load_into, receiver_at
from rdbtool.sources.backup_catalog import COMPRESSIONS
from rdbtool.sources.identify import identified, open_dataset


def convert(
    sources: AnySource | Sequence[AnySource],
    output: Location,
    *,
    target: str | None = None,
    modules: Names = (),
    only: Filter | None = None,
    edits: Edits | None = None,
    exclude_value: Texts | None = None,
    fixed: bool = False,
    ignore_case: bool = False,
    decode: bool = True,
    elements: bool = False,
    on_unsearched: Literal["fail", "keep", "drop"] = "fail",
    on_conflict: Literal["fail", "first", "last"] = "fail",
    split: int | str | None = None,
    slots: str | None = None,
    allow_loss: bool = False,
    overwrite: bool = False,
) -> Conversion:
    """Writes one source, or a list of them merged, as an RDB. A loss raises Unsupported."""
    listed = cast(list[AnySource], [*sources] if isinstance(sources, list | tuple) else [sources])
    if not listed:
        raise BadArgument("there is no source to convert")
    plan = plan_of(only, edits, target, modules, allow_loss)
    plan = replace(plan, on_conflict=choice(OnConflict, on_conflict, "on_conflict"))
    if exclude_value is not None:
        pattern = pattern_of(exclude_value, fixed=fixed, ignore_case=ignore_case)
        if not all(pattern.expressions):
            raise BadArgument("exclude_value is empty, and so would remove every key")
        policy = choice(OnUnsearched, on_unsearched, "on_unsearched")
        plan = replace(plan, exclusion=Exclusion(pattern, elements, decode, policy))
    path = os.fspath(output) if isinstance(output, str | os.PathLike) else None
    paths = [path]
    if split is not None:
        if slots is not None or not path:
            raise BadArgument("split writes several files, so it needs a path, and does not go with slots")
        plan = replace(plan, shards=(shards := parse_split(str(split))))
        paths = [shard_file_name(path, each) for each in shards]
    elif slots is not None:
        plan = replace(plan, shards=[parse_ranges(slots)])
    with (
        rdb_outputs([each or output for each in paths], listed, overwrite=overwrite) as files,
        readers_of(listed, plan.selection) as readers,
    ):
        converted = run.convert(readers, [file.write for file in files], plan, now_ms())
    return Conversion.of(converted, [each.source.name for each in readers], paths, plan.shards)


def backup(
    source: AnySource,
    store: PathName,
    *,
    name: str | None = None,
    keep: Mapping[str, int] | None = None,
    max_shrink: float | None = USUAL_MAX_SHRINK,
    encrypt_to: PathName | Iterable[PathName] | None = None,
    allow_clear: bool = False,
    full_every: Duration | None = None,
    cache_dir: PathName | None = None,
    compress: Literal["lz4", "zstd"] = "lz4",
    parity: bool = True,
    metrics: PathName | None = None,
    dry_run: bool = False,
) -> Outcome:
    """Takes one verified backup, then prunes by `keep`, such as {"daily": 7}.

    A backup that has lost more than the share `max_shrink` of its data is kept, and raises Finding.
    """
    rules = dict.fromkeys(PERIODS, 0) | dict(keep or {})
    if len(rules) > len(PERIODS) or min(rules.values()) < 0:
        raise BadArgument(f"keep takes a count of 0 or more for any of {', '.join(PERIODS)}")
    if max_shrink is not None and not 0 <= max_shrink <= 1:
        raise BadArgument("max_shrink is a share from 0 to 1, or None to accept any size")
    if compress not in COMPRESSIONS:
        raise BadArgument(f"compress is one of {', '.join(COMPRESSIONS)}, and not {compress!r}")
    recipients = recipients_of([os.fspath(text) for text in each_of(encrypt_to)])
    if encrypt_to is not None and not recipients:
        raise BadArgument("encrypt_to has no recipient, so the backup would be clear text")
    source_name, options = name_and_options(source)
    destination = BackupDestination(
        place := os.fspath(store), store_named(place, "the store"), backup_name=name
    )
    cycle = None
    if full_every is not None:
        identities = options.take("--identity") if recipients else None
        cache = usual_cache() if cache_dir is None else Path(cache_dir)
        cycle = CyclePlan(duration_ms(full_every), cache, identities or ())
    if metrics_path := None if metrics is None else Path(metrics):
        check_output(metrics_path, replace=True, inputs=source_paths(source_name))
    packing = Packing(compress, recipients, parity)
    plan = BackupPlan(rules, max_shrink, metrics_path, dry_run, packing, cycle, allow_clear)
    outcome = run_backup(source_name, destination, plan, options, None)
    return unless(outcome.problem, outcome._replace(problem=None))


def replay(
    source: AnySource,
    to: str | Server,
    *,
    on_conflict: Literal["fail", "skip", "replace"] = "fail",
    target: str | None = None,
    modules: Names = (),
    only: Filter | None = None,
    edits: Edits | None = None,
    allow_loss: bool = False,
    dry_run: bool = False,
) -> Loaded:
    """Loads a dataset into a running server or cluster. A key that is refused or evicted raises Finding."""
    plan, policy = (
        plan_of(only, edits, target, modules, allow_loss),
        choice(OnExisting, on_conflict, "on_conflict"),
    )
    server, (name, options) = destination_of(to), name_and_options(source)
    options.offer("filters", plan.selection)
    with (
        identified([name], options, None) as (chosen,),
        receiver_at(server, plan.target) as receiver,
        open_dataset(chosen) as reader,
    ):
        load, problem = load_into(receiver, reader, plan, policy, None, dry_run=dry_run)
    for warning in (loaded := load.report(dry_run=dry_run)).warnings:
        notify(warning)
    return unless(problem, loaded)
