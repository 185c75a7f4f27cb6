"""Defines `aoftool cut`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from aoftool.cli.framework import options
from aoftool.cli.printers.cuts import cut_json, tell_cut
from aoftool.recovery.cut.layout import names_in_use, shape_of
from aoftool.recovery.cut.run import cut_log
from aoftool.recovery.selection import select
from rdbkit.aof.writer import output_directory
from rdbkit.errors import BadArgument
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import option, switch, takes
from rdbtool.cli.framework.exits import finish
from rdbtool.cli.framework.parsing import parse_past_moment
from rdbtool.cli.framework.source_options import Given, log_options
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import STANDARD_STREAM, local_path, source_paths

if TYPE_CHECKING:
    from rdbtool.data_directory.config import ServerConfig


@takes(given=log_options)
def cut(
    log: options.LogName,
    output: options.Directory,
    until: options.Until = None,
    before: options.Before = None,
    skip: options.Skips = None,
    appendfilename: Annotated[
        str | None, option("NAME", "The server's appendfilename. Default: the one that LOG shows.")
    ] = None,
    appenddirname: Annotated[
        str | None, option("NAME", "The server's appenddirname. Default: the one that LOG shows.")
    ] = None,
    force: Annotated[bool, switch("--force", "Move the data that is already in DIR aside.")] = False,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    given: Given,
) -> None:
    """Copy an AOF up to a time or position into a data directory, running nothing.

    It works whatever commands the AOF holds. Start a server in DIR with `appendonly yes`.

    \b
    Examples:
      aoftool cut /var/lib/redis --until 2026-12-25T18:30:00Z -o /srv/recovered
      aoftool cut /var/backups/archive --skip 0000000042.aof:5120 -o /srv/recovered
    """
    directory, config = local_path(output, "the output"), cast("ServerConfig | None", given["--config"])
    until_ms = parse_past_moment(until)
    flags = {"appendfilename": appendfilename, "appenddirname": appenddirname}
    names = (config.names if config else {}) | {
        name: each for name, each in flags.items() if each is not None
    }
    of_log = Options({"--until": until_ms, **given})
    with (
        output_directory(directory, replace=force, inputs=source_paths(log), is_data_directory=True),
        options.opened(log, of_log, label="Cutting", hidden=quiet, as_dataset=True) as opened,
    ):
        names = names_in_use(opened, None if log == STANDARD_STREAM else Path(log)) | names
        selection = select(opened, until_ms=until_ms, before=before, skips=skip or ())
        if (shape := shape_of(selection, names)).manifest is None and appenddirname is not None:
            raise BadArgument("--appenddirname has no effect, since this AOF is a single file")
        done = cut_log(selection, shape, directory, names)
        document = {"path": output, "until_ms": until_ms, **cut_json(selection, done)}
    tell_cut(selection, done, output, until, is_silent=quiet or as_json)
    finish(document, as_json=as_json)
