"""Defines `rdbtool backup`."""

import re
from collections.abc import Mapping
from typing import Annotated

from rdbkit.errors import BadArgument
from rdbkit.io.stores import LocalStore
from rdbkit.text import counted, printable
from rdbtool.backups.run import BackupDestination, BackupPlan, run_backup
from rdbtool.cli.framework import options
from rdbtool.cli.framework.backup_options import BackupsDirectory, keep_rules
from rdbtool.cli.framework.declaring import option, switch, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.backups import backup_json, verdict_lines, verdicts_json
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import local_path
from rdbtool.common.units import duration_text, size_text
from rdbtool.live.disk_syncs import USUAL_MAX_SHRINK
from rdbtool.sources.backup_catalog import Backup


@takes(keep=keep_rules, given=source_options)
def backup(
    source: options.Source,
    directory: BackupsDirectory,
    max_shrink: Annotated[
        str | None, option("PERCENT", "Flag a backup that has lost more of its data than this. Default: 50%.")
    ] = None,
    accept_shrink: Annotated[
        bool, switch("--accept-shrink", "Accept this backup's size, and compare later backups with it.")
    ] = False,
    metrics: Annotated[
        str | None, option("FILE", "Write Prometheus metrics to FILE, also on failure.")
    ] = None,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    keep: Mapping[str, int],
    given: Options,
) -> None:
    """Take one verified backup, then prune older ones.

    Unless repl-diskless-sync is yes, a server overwrites its own dump.rdb to send the snapshot.

    \b
    Examples:
      rdbtool backup redis://localhost /var/backups/redis --keep-daily 7 --keep-weekly 5 -q
      rdbtool backup redis://node1 /var/backups/cluster --cluster --from-replicas --keep-last 3
    """
    destination = given.apply(BackupDestination(directory, local_path(directory, "DIR")))
    if accept_shrink and max_shrink is not None:
        raise BadArgument("--max-shrink has no effect with --accept-shrink")
    metrics_path = None if metrics is None else local_path(metrics, "--metrics")
    plan = BackupPlan(keep, None if accept_shrink else _share(max_shrink), metrics_path, dry_run)
    with refusing_losses(as_json=as_json), progress_bar("Backing up", hidden=quiet) as on_progress:
        taken, verdicts, problem = run_backup(source, destination, plan, given, on_progress)
    store = LocalStore(destination.path)
    if not (as_json or quiet or problem):
        if taken is not None:
            show([f"{printable(store.locate(taken.file))}: {_contents(taken)}"])
        show(verdict_lines(verdicts, dry_run=dry_run))
    own = {"path": None, "keys": None} if taken is None else backup_json(store, taken)
    finish({"dry_run": dry_run, **own, **verdicts_json(store, verdicts)}, problem, as_json=as_json)


def _contents(taken: Backup) -> str:
    keys = "checked by its checksum alone" if taken.keys is None else counted(taken.keys, "key")
    shards = f"; {counted(taken.shards, 'shard')}, taken within {duration_text(taken.spread_ms)}"
    return f"{keys}, {size_text(taken.bytes)}{shards if taken.shards else ''}"


def _share(text: str | None) -> float:
    """Without a percent sign, 0.5 could mean a half or half a percent."""
    if text is None:
        return USUAL_MAX_SHRINK
    found = re.fullmatch(r"(\d{1,3}(?:\.\d+)?)\s*(%?)", text.strip())
    if found is None or float(found[1]) > 100 or (not found[2] and 0 < float(found[1]) <= 1):
        raise BadArgument(f"--max-shrink takes a percentage, such as 50%, not {text!r}")
    return float(found[1]) / 100
