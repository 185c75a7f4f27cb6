"""Declares the arguments and flags that aoftool's commands share, and opens their AOF."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Annotated, Any

from rdbkit.aof.flaws import LogDamage
from rdbkit.aof.log import Log
from rdbtool.cli.framework.declaring import Section, argument, option, takes
from rdbtool.cli.framework.options import COMPRESSION_HELP
from rdbtool.cli.framework.parsing import command_name
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import Given, log_options, replay_options
from rdbtool.common.endpoints import Options
from rdbtool.logs.replay.settings import USUAL_MAX_MEMORY, Settings
from rdbtool.sources.base import Source
from rdbtool.sources.identify import Purpose, identified
from rdbtool.sources.named_logs import open_named_log, tell_if_no_log

LogName = Annotated[
    str,
    argument(
        "LOG",
        "An AOF's file, manifest or directory, a data directory, an archive, a tar, or `-` for a pipe.",
    ),
]
ServerLogName = Annotated[
    str,
    argument(
        "LOG",
        "An AOF's file, manifest or directory, a data directory, a tar, or `-` for a pipe.",
    ),
]
SkipCommands = Annotated[
    list[str] | None,
    option(
        "GLOB", "Skip commands with such names, as in 'JSON.*'.", "--skip-command", section=Section.SOURCE
    ),
]
Until = Annotated[
    str | None,
    option("TIME", "Stop after the commands of this time, such as '10m ago'.", "--until", "--as-of"),
]
Before = Annotated[str | None, option("POSITION", "Stop before the command at this position.")]
Skips = Annotated[
    list[str] | None, option("POSITION", "Leave out the command at this position, or its whole transaction.")
]
OptionalDump = Annotated[
    str | None,
    option("PATH", f"Write the dataset here, as an RDB file. {COMPRESSION_HELP}", "--output", "-o"),
]
Directory = Annotated[str, option("DIR", "Write into this new or empty directory.", "--output", "-o")]


@takes(given=log_options)
def skipping_options(skip_commands: SkipCommands = None, *, given: Given) -> Given:
    return given | {"--skip-command": [*map(command_name, skip_commands or ())] or None}


@takes(given=skipping_options, of_replays=replay_options)
def replaying_options(*, given: Given, of_replays: Given) -> Given:
    return given | of_replays


def settings_of(given: Mapping[str, Any]) -> Settings:
    return Settings(given["--max-memory"] or USUAL_MAX_MEMORY, given.get("--server"), given["--config"])


@contextmanager
def chosen(name: str, given: Options, *, label: str, hidden: bool) -> Iterator[Source]:
    with (
        progress_bar(label, hidden=hidden) as on_progress,
        identified([name], given, on_progress, Purpose.LOG) as (source,),
    ):
        tell_if_no_log(source)
        yield source


@contextmanager
def opened(
    name: str,
    given: Options,
    *,
    label: str,
    hidden: bool,
    as_dataset: bool = False,
    joins_shards: bool = False,
    needs_writes: bool = False,
) -> Iterator[Log]:
    """Opens an AOF with a progress bar."""
    with (
        progress_bar(label, hidden=hidden) as on_progress,
        advising(
            open_named_log(
                name,
                given,
                on_progress,
                as_dataset=as_dataset,
                joins_shards=joins_shards,
                needs_writes=needs_writes,
            )
        ) as log,
    ):
        yield log


@contextmanager
def advising(opening: AbstractContextManager[Log]) -> Iterator[Log]:
    """Adds the next step to the hint of any damage."""
    with opening as log:
        try:
            yield log
        except LogDamage as damage:
            advise(damage, log)
            raise


def advise(damage: LogDamage, log: Log) -> None:
    if log.is_loadable and (found := log.first_damage()):
        before = (
            f"`aoftool replay --before {log.position(found[0])}` writes the data as it was before the damage"
        )
        damage.hint = f"{damage.hint} `aoftool repair` makes a sound AOF of all that is left; {before}."
