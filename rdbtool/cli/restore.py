"""rdbtool restore"""

from collections.abc import Iterator
from typing import Annotated, BinaryIO

import typer

from rdbkit._filter import KeyFilter
from rdbkit.errors import Unsupported
from rdbkit.rdb.targets import find_target
from rdbkit.text import counted, printable
from rdbtool import restore as layouts
from rdbtool.access import Access
from rdbtool.cli import options
from rdbtool.cli.groups import dataset_edits, option, server_access, takes
from rdbtool.cli.losses import loss_json, refusing_losses
from rdbtool.cli.output import print_json, show, warn
from rdbtool.cli.progress import progress_bar
from rdbtool.convert.edits import Edits
from rdbtool.convert.run import Converted, Plan, convert
from rdbtool.sources import open_source, source_paths
from rdbtool.units import now_ms


@takes(edits=dataset_edits, selection=options.key_filter, access=server_access)
def restore(
    source: options.Source,
    directory: Annotated[str | None, option("DATA", "The stopped server's data directory.", "--dir")] = None,
    appendonly: Annotated[
        bool, typer.Option("--appendonly", help="The server has `appendonly yes`.")
    ] = False,
    config: Annotated[str | None, option("FILE", "Its redis.conf, for that and the names below.")] = None,
    dbfilename: Annotated[str | None, option("NAME", "Default: dump.rdb.")] = None,
    appendfilename: Annotated[str | None, option("NAME", "Default: appendonly.aof.")] = None,
    appenddirname: Annotated[str | None, option("NAME", "Default: appendonlydir.")] = None,
    target: options.Target = None,
    allow_loss: options.AllowLoss = False,
    with_modules: options.WithModules = None,
    force: Annotated[bool, typer.Option("--force", help="Move the data that is there aside.")] = False,
    if_empty: Annotated[
        bool, typer.Option("--if-empty", help="Do nothing, and exit 0, if there is data.")
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    edits: Edits,
    selection: KeyFilter,
    access: Access,
) -> None:
    """Lay out a stopped server's data directory, so that it starts with this data.

    \b
    Examples:
      rdbtool restore /var/backups/redis --config /etc/redis/redis.conf --force
      rdbtool restore dump.rdb --dir /data --appendonly --target valkey-9.1 --ttl shift
    """
    names = {"dbfilename": dbfilename, "appendfilename": appendfilename, "appenddirname": appenddirname}
    layout = layouts.plan_layout(directory, config, names, appendonly=appendonly)
    place, existing = printable(str(layout.directory)), [each.name for each in layout.existing]
    if if_empty and existing:
        if as_json:
            print_json({"ok": True, "restored": False, "keys": 0, "existing": existing})
        elif not quiet:
            show([f"{place} holds data already, and stays as it is."])
        return
    if (others := printable(" or ".join(layout.other_dumps))) and not (dbfilename or config):
        warn(f"warning: if {others} is the server's dump, add --dbfilename.")
    plan = Plan(
        None if target is None else find_target(target),
        selection,
        edits,
        modules=with_modules or (),
        allow_loss=allow_loss,
    )
    with (
        refusing_losses(as_json=as_json),
        layouts.claimed(layout, source_paths(source), force=force),
        progress_bar("Restoring", hidden=quiet) as on_progress,
        open_source(source, on_progress, access=access) as reader,
    ):

        def write(file: BinaryIO | None) -> Converted:
            result = convert([reader], [len if file is None else file.write], plan, now_ms())
            if layout.databases is not None and result.highest_db >= layout.databases:
                cause = f"it has `databases {layout.databases}`, but the data reaches {result.highest_db}"
                raise Unsupported(cause, path=config, hint="Raise that, or use --move-db or --db.")
            return result

        converted, written, aside = (
            (write(None), [], None)
            if dry_run
            else layouts.restore(layout, write, is_target_known=bool(target))
        )
    keys, notes = converted.outputs[0].keys, [*converted.notes, *_notes(layout, target)]
    for loss in converted.losses:
        warn(f"lost: {loss}")
    if as_json:
        results = {
            "keys": keys,
            "dir": str(layout.directory),
            "files": written,
            "target": converted.target.name,
        }
        results |= {"appendonly": layout.writes_log, "existing": existing, "moved_to": aside and str(aside)}
        print_json(
            {
                "ok": True,
                "restored": not dry_run,
                **results,
                "losses": [*map(loss_json, converted.losses)],
                "notes": notes,
            }
        )
    elif not quiet:
        what = f"{counted(keys, 'key')} from {printable(reader.source.name)}, for {converted.target.name}"
        show(
            [
                f"{place} would get {what}"
                if dry_run
                else f"{place}: {what}, in {printable(' and '.join(written))}"
            ]
        )
        if existing:
            show(
                [
                    printable(
                        f"{', '.join(existing)}: {f'moved to {aside}' if aside else 'would be moved aside'}"
                    )
                ]
            )
        for note in notes:
            warn(f"note: {printable(note)}")


def _notes(layout: layouts.Layout, target: str | None) -> Iterator[str]:
    if not layout.writes_log:
        yield "A server with `appendonly yes` would ignore this dump and overwrite it; see --appendonly."
    elif layout.writes_dump:
        yield "There was a log, so one is written too; `appendonly yes` would ignore a dump alone."
    if target is None:
        yield "If the server is older than that, or of the other family, add --target."
