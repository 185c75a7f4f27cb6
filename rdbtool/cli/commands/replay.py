"""Defines `rdbtool replay`."""

from typing import Annotated

from rdbkit.kernels._filter import KeyFilter
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.edit_options import dataset_edits
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.loads import conclude_load
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.convert.choices import OnExisting
from rdbtool.convert.edits import Edits
from rdbtool.live.servers import ServerDestination
from rdbtool.load.run import load_into, receiver_at
from rdbtool.sources.identify import identified, open_dataset


@takes(
    modules=options.target_modules, edits=dataset_edits, selection=options.key_filter, given=source_options
)
def replay(
    source: options.Source,
    to: Annotated[str, option("URL", "Load the data into this running server.", "--to")],
    on_conflict: options.OnExistingKey = None,
    target: Annotated[
        str | None, options.target_option("Name the server's version, if it does not tell.")
    ] = None,
    allow_loss: options.AllowLoss = False,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    edits: Edits,
    selection: KeyFilter,
    modules: list[str],
    given: Options,
) -> None:
    """Load a dataset into a running server or cluster, of any version.

    For a stopped server, use `restore`.

    \b
    Examples:
      rdbtool replay dump.rdb --to redis://localhost
      rdbtool replay /var/backups/redis --match 'user:*' --on-conflict replace --to rediss://db.internal
      rdbtool replay /var/backups/cluster --cluster --to redis://node1
    """
    given.offer("filters", selection)
    plan = options.plan_of(target, modules, allow_loss, selection, edits, is_for_server=True)
    server, policy = ServerDestination.at(to, given), on_conflict or OnExisting.FAIL
    with (
        progress_bar("Loading", hidden=quiet) as on_progress,
        identified([source], given, on_progress) as (chosen,),
        receiver_at(server, plan.target) as receiver,
        open_dataset(chosen) as reader,
        refusing_losses(as_json=as_json),
    ):
        load, problem = load_into(receiver, reader, plan, policy, on_progress, dry_run=dry_run)
    conclude_load(
        load, problem, {"source": reader.source.name}, dry_run=dry_run, as_json=as_json, quiet=quiet
    )
