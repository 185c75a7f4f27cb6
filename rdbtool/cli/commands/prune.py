"""Defines `rdbtool prune`."""

from collections.abc import Mapping

from rdbkit.errors import BadArgument
from rdbkit.text import counted
from rdbtool.backups import retention
from rdbtool.cli.framework import options
from rdbtool.cli.framework.backup_options import BackupName, BackupStore, keep_rules
from rdbtool.cli.framework.declaring import takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import show
from rdbtool.cli.printers.backups import verdict_lines, verdicts_json
from rdbtool.common.paths import existing_store


@takes(keep=keep_rules)
def prune(
    place: BackupStore,
    name: BackupName = None,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    keep: Mapping[str, int],
) -> None:
    """Delete the backups that no --keep rule keeps.

    The rules apply to the backups of each source separately.

    \b
    Example:
      rdbtool prune /var/backups/redis --keep-daily 7 --keep-weekly 5 --dry-run
    """
    if not any(keep.values()):
        raise BadArgument("give at least one --keep rule above 0")
    store = existing_store(place, "STORE")
    verdicts = retention.prune(store, name, keep, dry_run=dry_run)
    if not (as_json or quiet):
        lines = [*verdict_lines(verdicts, dry_run=dry_run)]
        show(lines or [f"Nothing to prune among {counted(len(verdicts), 'backup')}."])
    finish({"dry_run": dry_run, **verdicts_json(store, verdicts)}, as_json=as_json)
