"""Defines `aoftool rewrite`."""

from typing import Annotated

from aoftool.choices import Base
from aoftool.cli.framework import options
from aoftool.cli.printers.replays import WrittenReplay
from rdbkit.aof.writer import output_directory
from rdbkit.errors import BadArgument
from rdbkit.io.compression import codec_of_name
from rdbkit.kernels._filter import KeyFilter
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.source_options import Given
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import local_path, source_paths


@takes(modules=shared.target_modules, selection=shared.key_filter, given=options.replaying_options)
def rewrite(
    log: options.LogName,
    output: options.Directory,
    base: Annotated[Base, option(None, "Write the base file as an RDB snapshot, or as commands.")] = Base.RDB,
    name: Annotated[
        str | None, option("FILE", "The server's appendfilename. Default: the name in the manifest.")
    ] = None,
    target: shared.Target = None,
    allow_loss: shared.AllowLoss = False,
    force: shared.Force = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    modules: list[str],
    selection: KeyFilter,
    given: Given,
) -> None:
    """Rewrite an AOF into a new directory, without a server.

    DIR can then serve as an appendonlydir. For Redis 6.2, it holds the single AOF file.

    \b
    Examples:
      aoftool rewrite /var/lib/redis -o /srv/new/appendonlydir
      aoftool rewrite appendonly.aof -o appendonlydir --target valkey-9.1 --base text
    """
    from aoftool.recovery.output import settings_for
    from aoftool.recovery.replay import recovered
    from aoftool.recovery.rewrite import rewrite_log

    if name is not None and (name in ("", ".", "..") or "/" in name or codec_of_name(name)):
        raise BadArgument(f"--name takes the bare name of a plain file, not {name!r}")
    directory = local_path(output, "the output")
    plan = shared.plan_of(target, modules, allow_loss, selection)
    settings = settings_for(options.settings_of(given), plan, str(directory / "base"))
    with (
        refusing_losses(as_json=as_json),
        output_directory(directory, replace=force, inputs=source_paths(log)),
        options.opened(
            log, Options(given), label="Replaying", hidden=quiet, as_dataset=True, joins_shards=True
        ) as opened,
        recovered(opened, settings) as (replay, _),
    ):
        converted, files = rewrite_log(replay, plan, base, directory, name)
    written = WrittenReplay(replay, plan, converted, output)
    compacted = f"Compacted {counted(replay.commands, 'command')} into {printable(', '.join(files))}."
    written.tell([compacted], is_silent=quiet or as_json)
    finish({**written.as_json(), "files": files}, as_json=as_json)
