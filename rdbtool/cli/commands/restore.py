"""Defines `rdbtool restore`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from rdbkit.errors import BadArgument
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import option, switch, takes
from rdbtool.cli.framework.edit_options import dataset_edits
from rdbtool.cli.framework.printing import print_json, show, warn_all
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.losses import loss_json, refusing_losses, tell_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import local_path, source_paths
from rdbtool.convert.edits import Edits
from rdbtool.data_directory.config import ServerConfig
from rdbtool.restore import run
from rdbtool.restore.layout import Layout, plan_layout, refuse_other_dumps
from rdbtool.sources.identify import identified

_ADOPTED = "The server would have overlooked that data and written over it, so SOURCE was not used."


@takes(
    modules=options.target_modules, edits=dataset_edits, selection=options.key_filter, given=source_options
)
def restore(
    source: options.Source,
    directory: Annotated[
        str | None, option("DATA", "The data directory of the stopped server.", "--dir")
    ] = None,
    appendonly: Annotated[
        bool, switch("--appendonly", "The server has `appendonly yes`, so write an AOF.")
    ] = False,
    dbfilename: Annotated[str | None, option("NAME", "The server's dbfilename. Default: dump.rdb.")] = None,
    appendfilename: Annotated[
        str | None, option("NAME", "The server's appendfilename. Default: appendonly.aof.")
    ] = None,
    appenddirname: Annotated[
        str | None, option("NAME", "The server's appenddirname. Default: appendonlydir.")
    ] = None,
    target: options.Target = None,
    allow_loss: options.AllowLoss = False,
    force: Annotated[bool, switch("--force", "Move the data that is already there aside.")] = False,
    if_empty: Annotated[
        bool,
        switch("--if-empty", "If there is data already, keep it, make sure the server loads it, and exit 0."),
    ] = False,
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    edits: Edits,
    selection: KeyFilter,
    modules: list[str],
    given: Options,
) -> None:
    """Fill a stopped server's data directory, so that it starts with this data.

    For a running server, use `replay`.

    \b
    Examples:
      rdbtool restore /var/backups/redis --config /etc/redis/redis.conf --force
      rdbtool restore dump.rdb --dir /data --appendonly --target valkey-9.1 --ttl shift
    """
    if force and if_empty:
        raise BadArgument("--force has no effect with --if-empty, which never replaces data")
    config: ServerConfig | None = given.take("--config")
    if config is not None:  # It describes the destination, and says nothing about a source's files.
        given.offer("--config", config.only_renames())
    names = {"dbfilename": dbfilename, "appendfilename": appendfilename, "appenddirname": appenddirname}
    flags = {name: value for name, value in names.items() if value is not None}
    layout = plan_layout(_data_directory(directory, config), config, flags, appendonly=appendonly)
    given.offer("filters", selection)
    plan = options.plan_of(target, modules, allow_loss, selection, edits)
    refuse_other_dumps(layout, inputs := source_paths(source))
    existing, overlooked = [each.name for each in layout.existing], None
    with refusing_losses(as_json=as_json), progress_bar("Restoring", hidden=quiet) as on_progress:
        if not (if_empty and layout.holds_data):
            with identified([source], given, on_progress) as (chosen,):
                restored = run.restore(chosen, plan, layout, inputs, force=force, dry_run=dry_run)
        elif overlooked := run.overlooked_data(layout):
            restored = run.adopt(layout, overlooked, plan.target, dry_run=dry_run)
        else:
            if as_json:
                print_json({"ok": True, "restored": False, "keys": 0, "existing": existing})
            elif not quiet:
                show([f"{printable(str(layout.directory))} holds data already, and stays as it is."])
            return
    dataset = restored.dataset
    notes = [
        *dataset.notes,
        *([_ADOPTED] if overlooked else _notes(layout, None if target else dataset.target.name)),
    ]
    tell_losses(dataset.losses)
    if as_json:
        print_json(
            {
                "ok": True,
                "restored": not dry_run,
                "source": dataset.source,
                "keys": dataset.keys,
                "expired": dataset.expired,
                "dir": str(layout.directory),
                "files": restored.files,
                "target": dataset.target.name,
                "appendonly": layout.writes_log,
                "existing": existing,
                "moved_to": restored.aside and str(restored.aside),
                "losses": [*map(loss_json, dataset.losses)],
                "notes": notes,
            }
        )
    elif not quiet:
        replaced = [
            name
            for name in existing
            if not (overlooked and overlooked.is_relative_to(layout.directory / name))
        ]
        show(map(printable, _lines(restored, layout.directory, replaced, dry_run=dry_run)))
        warn_all(f"note: {printable(note)}" for note in notes)


def _data_directory(directory: str | None, config: ServerConfig | None) -> Path:
    if directory is not None:
        return local_path(directory, "--dir")
    if config is None or not os.path.isabs(config.values.get("dir", "")):
        raise BadArgument("name the data directory with --dir, or a --config whose `dir` is an absolute path")
    return Path(config.values["dir"])


def _lines(restored: run.Restored, directory: Path, replaced: list[str], *, dry_run: bool) -> Iterator[str]:
    dataset = restored.dataset
    keys = "the data" if dataset.keys is None else counted(dataset.keys, "key")
    what = f"{keys} from {dataset.source}, for {dataset.target.name}"
    yield (
        f"{directory} would get {what}"
        if dry_run
        else f"{directory}: {what}, in {' and '.join(restored.files)}"
    )
    if dataset.expired:
        expired = counted(dataset.expired, "more key")
        yield f"The server will drop {expired} whose TTL has run out; --ttl shift keeps them."
    if replaced:
        fate = f"moved to {restored.aside}" if restored.aside else "would be moved aside"
        yield f"{', '.join(replaced)}: {fate}"


def _notes(layout: Layout, assumed_target: str | None) -> Iterator[str]:
    if not layout.writes_log:
        yield "A server with `appendonly yes` would ignore this dump and overwrite it; see --appendonly."
    elif layout.writes_dump:
        yield "The server may use an AOF, so one is written too; `appendonly yes` would ignore a dump alone."
    if assumed_target:
        yield f"If the server is older than {assumed_target}, or of the other family, add --target."
