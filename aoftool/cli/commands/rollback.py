"""Defines `aoftool rollback`."""

from pathlib import Path
from typing import Annotated

from aoftool.cli.framework import live_changes
from aoftool.cli.framework.live_changes import LiveChange
from aoftool.cli.printers.conflicts import Conflicts, conflict_json, conflict_lines
from rdbkit.text import counted
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import argument, option, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.printing import abridged, show
from rdbtool.cli.framework.source_options import Given, cluster_options
from rdbtool.common.endpoints import Options
from rdbtool.live.servers import ServerDestination


@takes(of_server=cluster_options)
def rollback(
    file: Annotated[str, argument("FILE", "A rollback file of `revert` or `undo`.")],
    to: Annotated[str, option("URL", "The server that was changed.", "--to")],
    new_rollback: live_changes.Rollback = None,
    dry_run: shared.DryRun = False,
    insist: live_changes.Insist = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    of_server: Given,
) -> None:
    """Put back what `revert` or `undo` replaced on a running server.

    A key that has been written since then stays as it is. Such keys are listed, and the exit code is 1.

    \b
    Example:
      aoftool rollback rdbkit-20261225T183000Z.rollback --to redis://localhost
    """
    from aoftool.cli.printers.previews import preview_json, preview_lines
    from aoftool.recovery.swaps.preview import preview_of
    from aoftool.recovery.swaps.run import reversed_plan, roll_back

    given = Options(of_server)
    change = LiveChange.of(ServerDestination.at(to, given), new_rollback, file, of_server)
    given.refuse_unused()
    preview = preview_of(reversed_plan(Path(file)))
    applied = (
        None
        if dry_run
        else roll_back(Path(file), change.server, change.rollback, change.announce, is_trusted=insist)
    )
    conflicts = applied.conflicts_with([]) if applied else []
    if not as_json and (conflicts or not quiet):
        show(change.lines(applied) if applied else [f"Would change {counted(preview.keys, 'key')}."])
        show(preview_lines(preview, with_samples=dry_run))
        show(abridged([*conflict_lines(conflicts, None)]))
    document = {
        "dry_run": dry_run,
        "reverted": applied.swapped if applied else preview.keys,
        **change.as_json(applied),
        **preview_json(preview),
        "conflicts": [conflict_json(each, None) for each in conflicts],
    }
    problem = Conflicts(f"{counted(len(conflicts), 'key')} could not be put back") if conflicts else None
    finish(document, problem, as_json=as_json)
