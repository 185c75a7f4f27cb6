"""aoftool rewrite"""

from pathlib import Path
from typing import Annotated

import typer

from aoftool.choices import Base
from aoftool.cli.framework import options
from aoftool.cli.framework.results import Result
from rdbkit.aof.locate import USUAL_DIRECTORY
from rdbkit.aof.writer import output_directory
from rdbkit.errors import BadArgument
from rdbkit.io.compression import codec_of_name
from rdbkit.io.ownership import hand_over
from rdbkit.text import counted, printable
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import takes
from rdbtool.cli.framework.printing import print_json
from rdbtool.cli.framework.source_options import Given
from rdbtool.cli.printers.losses import refusing_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import local_path, source_paths
from rdbtool.logs.datasets import begin_replay


@takes(given=options.skipping_options)
def rewrite(
    log: options.LogName,
    output: options.Directory,
    base: Annotated[Base, typer.Option(case_sensitive=False, help="A snapshot, or commands.")] = Base.RDB,
    name: Annotated[
        str | None, typer.Option(metavar="FILE", help="The server's appendfilename. Default: the manifest's.")
    ] = None,
    target: options.Target = None,
    allow_loss: shared.AllowLoss = False,
    with_modules: shared.WithModules = None,
    force: shared.Force = False,
    dbs: shared.Dbs = None,
    keys: shared.Keys = None,
    match: shared.Match = None,
    exclude: shared.Exclude = None,
    types: shared.Types = None,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    given: Given,
) -> None:
    """Compact a log into a new directory, with no server.

    DIR is then an appendonlydir; for Redis 6.2, it holds the single file.

    \b
    Examples:
      aoftool rewrite /var/lib/redis -o /srv/new/appendonlydir
      aoftool rewrite appendonly.aof -o appendonlydir --target valkey-9.1 --base text
    """
    from aoftool.recovery.rewrite import write_log

    if name is not None and (name in ("", ".", "..") or "/" in name or codec_of_name(name)):
        raise BadArgument(f"--name takes the bare name of a plain file, not {name!r}")
    directory = local_path(output, "the output")
    result = Result(target, with_modules, allow_loss, shared.key_filter(dbs, keys, match, exclude, types))
    with (
        refusing_losses(as_json=as_json),
        output_directory(directory, replace=force, inputs=source_paths(log)),
        options.opened(log, Options(given), label="Replaying", hidden=quiet, as_dataset=True) as opened,
    ):
        replay = begin_replay(opened.window(last := len(opened.parts) - 1, last))
        replay.run_to(replay.log.end)
        name = name or (opened.manifest_path or Path("appendonly.aof.manifest")).stem
        with result.converter(replay, directory) as (convert, chosen):
            files = write_log(convert, chosen, base, directory, name)
        if directory.name == USUAL_DIRECTORY:  # then it lies where a server will use it
            for path in (directory, *(directory / each for each in files)):
                hand_over(path, directory.absolute().parent)
    compacted = f"Compacted {counted(replay.commands, 'command')} into {printable(', '.join(files))}."
    result.tell(output, [compacted], is_silent=quiet or as_json)
    if as_json:
        print_json({"ok": True, **result.document(output), "files": files})
