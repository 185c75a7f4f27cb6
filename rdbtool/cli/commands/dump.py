"""Defines `rdbtool dump`."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from enum import StrEnum
from io import BufferedIOBase
from itertools import chain
from typing import Annotated

from rdbkit.errors import BadArgument, Error
from rdbkit.io.compression import codec_of_name
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels._filter import KeyFilter
from rdbtool.cli.framework import options
from rdbtool.cli.framework.declaring import option, require_with, switch, takes
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.printing import print_json
from rdbtool.cli.framework.progress import progress_bar
from rdbtool.cli.framework.source_options import source_options
from rdbtool.cli.printers.losses import loss_json, refusing_losses, tell_losses
from rdbtool.common.endpoints import Options
from rdbtool.common.outputs import format_by_ending
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.dump.formats import (
    Dumped,
    WholeLines,
    check_for_resp,
    drained_at_failure,
    dump_csv,
    dump_jsonl,
    dump_resp,
    failure_lines,
)
from rdbtool.report._patterns import PrefixRules
from rdbtool.sources.identify import open_source

_OTHER_FORMATS = "`rdbtool convert` writes an RDB. To keep this name, say what to write with --format."


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    RESP = "resp"
    PARQUET = "parquet"


_BINARY = (Format.RESP, Format.PARQUET)


@takes(selection=options.key_filter, rules=options.prefix_rules, given=source_options)
def dump(
    source: options.Source,
    form: Annotated[
        Format | None,
        option(
            None,
            "jsonl has all of the data, csv and parquet have a row for each key, and resp has commands. "
            "Default: by the output's name, or jsonl.",
            "--format",
        ),
    ] = None,
    framed: Annotated[
        bool, switch("--framed", "Add a first and a last line, so that a reader notices a truncated dump.")
    ] = False,
    elements: Annotated[
        bool, switch("--elements", "In Parquet, write a row for each element, with its value.")
    ] = False,
    decode: Annotated[
        bool, switch("--decode", "Add `decoded`, which shows what compressed and serialised strings hold.")
    ] = False,
    target: options.MemoryTarget = None,
    output: options.OutputOrStandard = STANDARD_STREAM,
    allow_loss: Annotated[
        bool, switch("--allow-loss", "Succeed even if the format cannot hold all of the data.")
    ] = False,
    force: options.Force = False,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    selection: KeyFilter,
    rules: PrefixRules,
    given: Options,
) -> None:
    """Print the data as JSON Lines, CSV, Parquet or RESP.

    \b
    Examples:
      rdbtool dump dump.rdb --match 'user:*' | jq .value
      rdbtool dump dump.rdb -o keys.csv
      rdbtool dump dump.rdb -o values.parquet --elements
      rdbtool dump dump.rdb --format resp | redis-cli --pipe
    """
    form = form or Format(format_by_ending(output, [*Format], _OTHER_FORMATS) or Format.JSONL)
    is_table = form in (Format.CSV, Format.PARQUET)
    lists_keys = is_table and not elements
    require_with("--elements", elements, "--format parquet", form is Format.PARQUET)
    require_with("--separator or --prefix", bool(rules), "--format csv or parquet", is_table)
    if allow_loss and lists_keys:
        raise BadArgument(f"--allow-loss has no effect with --format {form}, which holds no values")
    if framed and form is not Format.JSONL:
        raise BadArgument("--framed goes only with --format jsonl")
    if decode and form is not Format.JSONL:
        raise BadArgument("--decode goes only with --format jsonl")
    if target is not None and not lists_keys:
        raise BadArgument(
            "--target goes only with --format csv or parquet, and a row for each key",
            hint="`rdbtool convert` changes the version.",
        )
    if form is Format.PARQUET:
        from rdbtool.dump import parquet

        parquet.require_pyarrow()
        # Arrow's own allocator keeps tens of megabytes that were freed.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        if codec_of_name(output):
            raise BadArgument("Parquet is compressed inside, and no reader takes it in a compressed file")
    holder = options.target_of(target)
    is_streamed = output == STANDARD_STREAM
    given.offer("filters", selection)
    with (
        refusing_losses(as_json=as_json),
        open_outputs([output], sources=[source], force=force, as_json=as_json, binary=form in _BINARY) as (
            file,
        ),
        _ending_in_failure(file, form, is_streamed=is_streamed) as (out, databases),
        progress_bar("Dumping", hidden=quiet or (is_streamed and sys.stdout.isatty())) as on_progress,
        open_source(source, given, on_progress, rereadable=form is Format.RESP) as reader,
    ):
        databases.append(reader.facts.size_hints)
        if form is Format.JSONL:
            with _with_views(out) if decode else nullcontext(out) as lines:
                dumped = dump_jsonl(reader, selection, lines, framed=framed, allow_loss=allow_loss)
        elif form is Format.CSV:
            dumped = dump_csv(reader, selection, out, holder, rules)
        elif elements:
            dumped = parquet.dump_parquet_elements(
                reader, selection, file.write, rules, allow_loss=allow_loss
            )
        elif form is Format.PARQUET:
            dumped = parquet.dump_parquet(reader, selection, file.write, holder, rules)
        else:
            losses = check_for_resp(reader, selection, allow_loss=allow_loss)
            dumped = Dumped(dump_resp(reader.again(), selection, out), losses)
        out.drain()
    tell_losses(dumped.losses)
    if as_json:
        listed = {"warnings": [*map(str, dumped.losses)], "losses": [*map(loss_json, dumped.losses)]}
        print_json({"ok": True, "path": output, "source": reader.source.name, "keys": dumped.keys, **listed})


@contextmanager
def _with_views(out: Sink) -> Iterator[Sink]:
    from rdbkit.jsonl.views import ViewedLines
    from rdbtool.cli.printers.searches import tell_gaps

    viewed = ViewedLines(out.write)
    with drained_at_failure(out):
        yield (lines := Sink(viewed.write))
    lines.drain()
    tell_gaps(viewed.gaps, "decoded")


@contextmanager
def _ending_in_failure(
    file: BufferedIOBase, form: Format, *, is_streamed: bool
) -> Iterator[tuple[Sink, list[Iterable[int]]]]:
    """A program that reads the stream cannot see our exit code, so a failure is written into the stream."""
    databases: list[Iterable[int]] = []
    if not is_streamed or form in _BINARY or sys.stdout.isatty():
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
