"""The arguments and flags that aoftool's commands share, and the log that they open."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from rdbkit.aof.archive.reading import Archive
from rdbkit.aof.flaws import LogDamage
from rdbkit.aof.locate import archive_at
from rdbkit.aof.log import Log
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import BadArgument
from rdbtool.cli.options import parse_bytes, split_pair, target_option
from rdbtool.cli.progress import progress_bar
from rdbtool.logs import open_named_log
from rdbtool.sources import STANDARD_STREAM

LogName = Annotated[
    str,
    typer.Argument(metavar="LOG", help="A file, a manifest, an AOF or data directory, an archive, or `-`."),
]
MapCommands = Annotated[
    list[str] | None,
    typer.Option("--map-command", metavar="LOGGED=USUAL", help="Take a renamed command for the usual one."),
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


def command_name(text: str) -> bytes:
    """`xgroup|create` is `XGROUP CREATE`."""
    return b" ".join(parse_bytes(text).upper().replace(b"|", b" ").split())


def vocabulary_of(mapped: Sequence[str] | None, skipped: Sequence[str] | None) -> Vocabulary:
    pairs = [split_pair("--map-command", text) for text in mapped or ()]
    vocabulary = Vocabulary(
        {command_name(logged): command_name(usual) for logged, usual in pairs},
        [*map(command_name, skipped or ())],
    )
    for logged, usual in pairs:
        if Vocabulary().signature_of(command_name(usual)) is None:
            raise BadArgument(f"--map-command {logged}={usual}: {usual!r} is not a command that rdbkit knows")
    return vocabulary


@contextmanager
def opened(
    name: str, mapped: Sequence[str] | None, skipped: Sequence[str] | None, *, label: str, hidden: bool
) -> Iterator[Log]:
    """With a progress bar, and with the next step added to any damage."""
    vocabulary = vocabulary_of(mapped, skipped)
    with (
        progress_bar(label, hidden=hidden) as on_progress,
        open_named_log(name, vocabulary, on_progress) as log,
    ):
        try:
            yield log
        except LogDamage as damage:
            advise(damage, log)
            raise


def advise(damage: LogDamage, log: Log) -> None:
    if not isinstance(log, Archive) and (found := log.first_damage()):
        before = f"`aoftool replay --before {log.position(found[0])}` has all before the damage"
        damage.hint = f"{damage.hint} `aoftool repair` makes a sound log of all that is left; {before}."


def refuse_archive(name: str, hint: str) -> None:
    if archive_at(Path(name)):
        raise BadArgument("this is an archive, and not a server's log", path=name, hint=hint)


def directory_named(output: str) -> Path:
    if output in ("", STANDARD_STREAM):
        raise BadArgument(f"the output is a directory, and cannot be {output!r}")
    return Path(output)
