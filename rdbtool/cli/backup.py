"""rdbtool backup"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rdbkit.durable import check_output, keep_clear, make_directory
from rdbkit.errors import BadArgument
from rdbkit.protocol.addresses import is_url
from rdbkit.text import counted, printable
from rdbtool.access import Access
from rdbtool.backups import retention
from rdbtool.backups.catalog import Backup, list_backups
from rdbtool.backups.metrics import write_metrics
from rdbtool.backups.take import locked, name_of, shrinkage, take, take_cluster
from rdbtool.cli import options
from rdbtool.cli.backups import Directory, backup_json, keep_rules, verdict_lines, verdicts_json
from rdbtool.cli.exits import Finding, fail
from rdbtool.cli.groups import option, server_access, takes
from rdbtool.cli.output import print_json, show
from rdbtool.cli.progress import progress_bar
from rdbtool.sources import open_source, source_paths
from rdbtool.units import duration_text, now_ms, size_text


class Shrunk(Finding):
    kind = "shrunk"
    hint = "It is kept, and nothing was pruned. If the loss is meant, run once with --accept-shrink."


@takes(keep=keep_rules, access=server_access)
def backup(
    source: options.Source,
    directory: Directory,
    max_shrink: Annotated[str, option("PERCENT", "Flag a backup that has lost more than this.")] = "50%",
    accept_shrink: Annotated[
        bool, typer.Option("--accept-shrink", help="Take this size as the new normal.")
    ] = False,
    metrics: Annotated[Path | None, option("FILE", "Write Prometheus metrics here, also on failure.")] = None,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    keep: Mapping[str, int],
    access: Access,
) -> None:
    """Take one verified backup, then prune older ones.

    Unless repl-diskless-sync is yes, a server overwrites its own dump.rdb to send it.

    \b
    Examples:
      rdbtool backup redis://localhost /var/backups/redis --keep-daily 7 --keep-weekly 5 -q
      rdbtool backup redis://node1 /var/backups/cluster --cluster --from-replicas --keep-last 3
    """
    if is_url(str(directory)):
        raise BadArgument("DIR is an address; the server comes first, and then the directory")
    name, limit = name_of(source, access), _share(max_shrink)
    keep_clear(directory, source_paths(source))
    if dry_run:
        earlier = list_backups(directory, name) if directory.exists() else []
        # After a flagged one, the next is taken to be flagged too.
        rules = {} if earlier and earlier[-1].shrunk and not accept_shrink else keep
        fresh = Backup(name, now_ms())
        verdicts = retention.judge_in(directory, [*earlier, fresh], rules, fresh.taken_at_ms, fresh)
        if as_json:
            print_json(
                {
                    "ok": True,
                    "dry_run": True,
                    "path": None,
                    "keys": None,
                    **verdicts_json(directory, verdicts),
                }
            )
        elif not quiet:
            show(verdict_lines(verdicts, dry_run=True))
        return
    if metrics is not None:
        check_output(metrics, replace=True, inputs=source_paths(source))
    make_directory(directory)
    with locked(directory, name), _measured(metrics, directory, name):
        good = [
            each for each in list_backups(directory, name) if not each.shrunk and each.taken_at_ms <= now_ms()
        ]
        baseline = good[-1] if good and not accept_shrink else None
        with progress_bar("Backing up", hidden=quiet) as on_progress:
            access = replace(access, allows_disk_sync=True)
            if access.is_cluster and is_url(source):
                from rdbtool.cluster.snapshots import take_set

                fetch = partial(take_set, source, access, on_progress=on_progress)
                fresh = Backup(name, now_ms(), access.address(source).name)
                taken = take_cluster(fetch, directory, fresh, baseline, limit)
            else:
                with open_source(source, on_progress, access=access) as reader:
                    taken = take(
                        reader, directory, Backup(name, now_ms(), reader.source.name), baseline, limit
                    )
        document = {"dry_run": False, **backup_json(directory, taken)}
        if baseline is not None and taken.shrunk:
            change = f"{counted(taken.keys, 'key')} and {size_text(taken.rdb_bytes)}"
            change += f", against {baseline.keys:,} and {size_text(baseline.rdb_bytes)} in {baseline.file}"
            finding = Shrunk(
                f"it has shrunk by {shrinkage(baseline, taken):.0%}: {change}",
                path=str(directory / taken.file),
            )
            fail(finding, as_json=as_json, fields={**document, "pruned": []})
        verdicts = retention.judge_in(
            directory, list_backups(directory, name), keep, max(now_ms(), taken.taken_at_ms), taken
        )
        retention.prune(directory, verdicts)
    if as_json:
        print_json({"ok": True, **document, **verdicts_json(directory, verdicts)})
    elif not quiet:
        contents = f"{counted(taken.keys, 'key')}, {size_text(taken.bytes)}"
        if taken.shards:
            contents += f"; {counted(taken.shards, 'shard')}, taken within {duration_text(taken.spread_ms)}"
        show([f"{printable(str(directory / taken.file))}: {contents}"])
        show(verdict_lines(verdicts, dry_run=False))


def _share(text: str) -> float:
    """Without its sign, 0.5 could mean either."""
    found = re.fullmatch(r"(\d{1,3}(?:\.\d+)?)\s*(%?)", text.strip())
    if found is None or float(found[1]) > 100 or (not found[2] and 0 < float(found[1]) <= 1):
        raise BadArgument(f"--max-shrink takes a percentage, such as 50%, not {text!r}")
    return float(found[1]) / 100


@contextmanager
def _measured(path: Path | None, directory: Path, name: str) -> Iterator[None]:
    start, is_success = time.monotonic(), False
    try:
        yield
        is_success = True
    finally:
        if path is not None:
            seconds = time.monotonic() - start
            write_metrics(path, name, list_backups(directory, name), is_success=is_success, seconds=seconds)
