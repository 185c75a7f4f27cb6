"""The arguments and flags that aoftool's commands share, and the log that they open."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from rdbkit.aof.flaws import LogDamage
from rdbkit.aof.log import Log
from rdbtool.cli.framework.declaring import takes
from rdbtool.cli.framework.options import target_option
from rdbtool.cli.framework.parsing import command_name
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import Given, log_options
from rdbtool.common.endpoints import Options
from rdbtool.sources.directories import DataDirectory
from rdbtool.sources.identify import Purpose, identified

LogName = Annotated[
    str,
    typer.Argument(
        metavar="LOG", help="A file, a manifest, an AOF or data directory, an archive, a tar, or `-`."
    ),
]
SkipCommands = Annotated[
    list[str] | None,
    typer.Option("--skip-command", metavar="GLOB", help="Pass over these commands, such as 'JSON.*'."),
]
Dump = Annotated[
    str,
    typer.Option("--output", "-o", metavar="PATH", help="Write an RDB here; .lz4, .gz or .zst compresses."),
]
Directory = Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="A new or empty directory.")]
Target = Annotated[str | None, target_option("Such as redis-7.2. Default: the log's own.")]


@takes(given=log_options)
def skipping_options(skip_commands: SkipCommands = None, *, given: Given) -> Given:
    return given | {"--skip-command": [*map(command_name, skip_commands or ())] or None}


@contextmanager
def opened(name: str, given: Options, *, label: str, hidden: bool, as_dataset: bool = False) -> Iterator[Log]:
    """With a progress bar, and with the next step added to any damage.

    `as_dataset` is for a command whose output stands for the server's data. It refuses a data directory
    whose log lacks the latest writes.
    """
    with (
        progress_bar(label, hidden=hidden) as on_progress,
        identified([name], given, on_progress, Purpose.LOG) as (source,),
        (
            source.current_log() if as_dataset and isinstance(source, DataDirectory) else source
        ).open_log() as log,
    ):
        try:
            yield log
        except LogDamage as damage:
            advise(damage, log)
            raise


def advise(damage: LogDamage, log: Log) -> None:
    if log.is_loadable and (found := log.first_damage()):
        before = f"`aoftool replay --before {log.position(found[0])}` has all before the damage"
        damage.hint = f"{damage.hint} `aoftool repair` makes a sound log of all that is left; {before}."
