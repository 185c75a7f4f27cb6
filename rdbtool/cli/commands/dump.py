"""rdbtool dump"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from io import BufferedIOBase
from itertools import chain
from typing import Annotated

import typer

from rdbkit.errors import BadArgument, Error
from rdbkit.kernels._buffer import Sink
from rdbkit.rdb.targets import find_target
from rdbtool.cli.framework import options
from rdbtool.cli.framework.groups import source_options, takes
from rdbtool.cli.framework.losses import loss_json, refusing_losses
from rdbtool.cli.framework.output import print_json, warn
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.common.destinations import format_by_ending, open_outputs
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.dump.formats import (
    Dumped,
    WholeLines,
    check_for_resp,
    dump_csv,
    dump_jsonl,
    dump_resp,
    failure_lines,
)
from rdbtool.sources.identify import open_source

_OTHER_FORMATS = "`rdbtool convert` writes an RDB. To keep this name, say what to write with --format."


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    RESP = "resp"


@takes(given=source_options)
def dump(
    source: options.Source,
    form: Annotated[
        Format | None,
        typer.Option(
            "--format",
            case_sensitive=False,
            help="All the data as JSON Lines, a row a key, or commands. Default: by -o's ending, or jsonl.",
        ),
    ] = None,
    framed: Annotated[
        bool, typer.Option("--framed", help="Add a first and a last line, so that a cut shows.")
    ] = False,
    target: options.MemoryTarget = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="Write here; .lz4, .gz or .zst compresses.")
    ] = STANDARD_STREAM,
    allow_loss: Annotated[
        bool, typer.Option("--allow-loss", help="Succeed even if the format cannot hold everything.")
    ] = False,
    force: options.Force = False,
    dbs: options.Dbs = None,
    keys: options.Keys = None,
    match: options.Match = None,
    exclude: options.Exclude = None,
    types: options.Types = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    given: Options,
) -> None:
    """Write out the data as JSON Lines, CSV or RESP.

    \b
    Examples:
      rdbtool dump dump.rdb --match 'user:*' | jq .value
      rdbtool dump dump.rdb -o keys.csv
      rdbtool dump dump.rdb --format resp | redis-cli --pipe
    """
    form = form or Format(format_by_ending(output, [*Format], _OTHER_FORMATS) or Format.JSONL)
    if allow_loss and form is Format.CSV:
        raise BadArgument("--allow-loss has no effect with --format csv, which holds no values")
    if framed and form is not Format.JSONL:
        raise BadArgument("--framed goes only with --format jsonl")
    if target is not None and form is not Format.CSV:
        raise BadArgument(
            "--target goes only with --format csv", hint="`rdbtool convert` changes the version."
        )
    holder = None if target is None else find_target(target)
    selection = options.key_filter(dbs, keys, match, exclude, types)
    is_streamed = output == STANDARD_STREAM
    with (
        refusing_losses(as_json=as_json),
        open_outputs(
            [output], sources=[source], force=force, as_json=as_json, binary=form is Format.RESP
        ) as (file,),
        _ending_in_failure(file, form, is_streamed=is_streamed) as (out, databases),
        progress_bar("Dumping", hidden=quiet or (is_streamed and sys.stdout.isatty())) as on_progress,
        open_source(source, given, on_progress, rereadable=form is Format.RESP) as reader,
    ):
        databases.append(reader.facts.size_hints)
        if form is Format.JSONL:
            dumped = dump_jsonl(reader, selection, out, framed=framed, allow_loss=allow_loss)
        elif form is Format.CSV:
            dumped = dump_csv(reader, selection, out, holder)
        else:
            losses = check_for_resp(reader, selection, allow_loss=allow_loss)
            dumped = Dumped(dump_resp(reader.again(), selection, out), losses)
        out.drain()
    for loss in dumped.losses:
        warn(f"lost: {loss}")
    if as_json:
        listed = {"warnings": [*map(str, dumped.losses)], "losses": [*map(loss_json, dumped.losses)]}
        print_json({"ok": True, "path": output, "source": reader.source.name, "keys": dumped.keys, **listed})


@contextmanager
def _ending_in_failure(
    file: BufferedIOBase, form: Format, *, is_streamed: bool
) -> Iterator[tuple[Sink, list[Iterable[int]]]]:
    """A program that reads the stream cannot see our exit code, so a failure is written into the stream."""
    databases: list[Iterable[int]] = []
    if not is_streamed or form is Format.RESP or sys.stdout.isatty():
        yield Sink(file.write), databases
        return
    try:
        yield Sink(WholeLines(file.write).write), databases
    except BaseException as error:
        if not isinstance(error, BadArgument | BrokenPipeError):
            message = str(error) if isinstance(error, Error | OSError) else "it was interrupted"
            with suppress(OSError):
                file.write(failure_lines(message, chain(*databases), as_csv=form is Format.CSV))
        raise
