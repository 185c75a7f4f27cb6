"""rdbtool backup"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rdbkit.client.addresses import is_url
from rdbkit.errors import BadArgument
from rdbkit.io.durable import check_output, keep_clear
from rdbkit.text import counted, printable
from rdbtool.backups.metrics import write_metrics
from rdbtool.backups.run import BackupDestination, Outcome, back_up, plan_retention
from rdbtool.backups.take import checked_name, name_of_path, name_of_server, shrinkage
from rdbtool.cli.commands.backups import Directory, backup_json, keep_rules, verdict_lines, verdicts_json
from rdbtool.cli.framework import options
from rdbtool.cli.framework.exits import Finding, fail
from rdbtool.cli.framework.groups import option, source_options, takes
from rdbtool.cli.framework.losses import refusing_losses
from rdbtool.cli.framework.output import print_json, show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import notify
from rdbtool.common.paths import local_path, source_paths
from rdbtool.common.units import duration_text, size_text
from rdbtool.live.disk_syncs import USUAL_MAX_SHRINK
from rdbtool.sources.backup_catalog import Backup, read_catalog
from rdbtool.sources.identify import identified
from rdbtool.sources.servers import ServerSource


class Shrunk(Finding):
    kind = "shrunk"
    hint = "It is kept, and nothing was pruned. If the loss is meant, run once with --accept-shrink."


@takes(keep=keep_rules, given=source_options)
def backup(
    source: options.Source,
    directory: Directory,
    max_shrink: Annotated[
        str | None, option("PERCENT", "Flag a backup that has lost more than this. Default: 50%.")
    ] = None,
    accept_shrink: Annotated[
        bool, typer.Option("--accept-shrink", help="Take this size as the new normal.")
    ] = False,
    metrics: Annotated[str | None, option("FILE", "Write Prometheus metrics here, also on failure.")] = None,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    keep: Mapping[str, int],
    given: Options,
) -> None:
    """Take one verified backup, then prune older ones.

    Unless repl-diskless-sync is yes, a server overwrites its own dump.rdb to send it.

    \b
    Examples:
      rdbtool backup redis://localhost /var/backups/redis --keep-daily 7 --keep-weekly 5 -q
      rdbtool backup redis://node1 /var/backups/cluster --cluster --from-replicas --keep-last 3
    """
    destination = given.apply(BackupDestination(directory, path := local_path(directory, "DIR")))
    name, limit = _name(source, destination, given), None if accept_shrink else _share(max_shrink)
    if accept_shrink and max_shrink is not None:
        raise BadArgument("--max-shrink has no effect with --accept-shrink")
    keep_clear(path, source_paths(source))
    metrics_path = None if metrics is None else local_path(metrics, "--metrics")
    if metrics_path is not None:
        check_output(metrics_path, replace=True, inputs=source_paths(source))
    with (
        refusing_losses(as_json=as_json),
        _measured(None if dry_run else metrics_path, path, name),
        progress_bar("Backing up", hidden=quiet) as on_progress,
        identified([source], given, on_progress) as (chosen,),
    ):
        if dry_run:
            verdicts = plan_retention(path, name, keep, accepts_shrink=accept_shrink)
            if as_json:
                print_json(
                    {"ok": True, "dry_run": True, "path": None, "keys": None, **verdicts_json(path, verdicts)}
                )
            elif not quiet:
                show(verdict_lines(verdicts, dry_run=True))
            return
        if isinstance(chosen, ServerSource):
            chosen = replace(chosen, is_one_node_meant=destination.backup_name is not None)
        outcome = back_up(chosen, path, name, keep, limit)
        document = {
            "dry_run": False,
            **backup_json(path, outcome.taken),
            **verdicts_json(path, outcome.verdicts),
        }
        _warn_of_what_was_kept(outcome.taken)
        if outcome.taken.shrunk:
            fail(_shrunk(outcome, path), as_json=as_json, fields=document)
    if as_json:
        print_json({"ok": True, **document})
    elif not quiet:
        show([f"{printable(str(path / outcome.taken.file))}: {_contents(outcome.taken)}"])
        show(verdict_lines(outcome.verdicts, dry_run=False))


def _name(source: str, destination: BackupDestination, given: Options) -> str:
    """It is known before the source is opened, so that a missing source still gets its metrics."""
    if destination.backup_name is not None:
        return checked_name(destination.backup_name)
    if not is_url(source):
        return name_of_path(source)
    server = ServerSource.at(source, given)
    return name_of_server(server, is_cluster=server.is_cluster)


def _contents(taken: Backup) -> str:
    keys = "checked by its checksum alone" if taken.keys is None else counted(taken.keys, "key")
    shards = f"; {counted(taken.shards, 'shard')}, taken within {duration_text(taken.spread_ms)}"
    return f"{keys}, {size_text(taken.bytes)}{shards if taken.shards else ''}"


def _warn_of_what_was_kept(taken: Backup) -> None:
    if taken.keys is None:
        notify("Its records are too new for this rdbkit, so it was checked by its checksum alone.")
    for fault in taken.faults:
        notify(f"It is kept with a fault that its own server loads: {fault}.")


def _shrunk(outcome: Outcome, directory: Path) -> Shrunk:
    taken, baseline, _ = outcome
    assert baseline is not None
    if taken.keys is None or baseline.keys is None:
        change = f"{size_text(taken.bytes)}, against {size_text(baseline.bytes)}"
    else:
        change = f"{counted(taken.keys, 'key')} and {size_text(taken.rdb_bytes)}"
        change += f", against {baseline.keys:,} and {size_text(baseline.rdb_bytes)}"
    cause = f"it has shrunk by {shrinkage(baseline, taken):.0%}: {change} in {baseline.file}"
    return Shrunk(cause, path=str(directory / taken.file))


def _share(text: str | None) -> float:
    """Without a percent sign, 0.5 could mean a half or half a percent."""
    if text is None:
        return USUAL_MAX_SHRINK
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
    except BadArgument:  # this was no run, and the name can be made from a mistyped address
        path = None
        raise
    finally:
        if path is not None:
            backups = read_catalog(directory, name).backups if directory.is_dir() else []
            write_metrics(path, name, backups, is_success=is_success, seconds=time.monotonic() - start)
