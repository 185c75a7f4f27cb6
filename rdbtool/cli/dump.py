"""rdbtool dump"""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from rdbkit._buffer import Sink
from rdbkit.errors import BadArgument
from rdbkit.rdb.targets import find_target
from rdbtool.access import Access
from rdbtool.cli import options
from rdbtool.cli.groups import server_access, takes
from rdbtool.cli.output import open_outputs, print_json, warn
from rdbtool.cli.progress import progress_bar
from rdbtool.sources import STANDARD_STREAM, open_source


class Format(StrEnum):
    JSONL = "jsonl"
    CSV = "csv"
    RESP = "resp"


@takes(access=server_access)
def dump(
    source: options.Source,
    form: Annotated[
        Format,
        typer.Option(
            "--format", case_sensitive=False, help="All the data as JSON Lines, a row a key, or commands."
        ),
    ] = Format.JSONL,
    framed: Annotated[
        bool, typer.Option("--framed", help="Add a first and a last line, so that a cut shows.")
    ] = False,
    target: options.MemoryTarget = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="Write here; .lz4, .gz or .zst compresses.")
    ] = STANDARD_STREAM,
    force: options.Force = False,
    dbs: options.Dbs = None,
    keys: options.Keys = None,
    match: options.Match = None,
    exclude: options.Exclude = None,
    types: options.Types = None,
    as_json: options.AsJson = False,
    quiet: options.Quiet = False,
    *,
    access: Access,
) -> None:
    """Write out the data as JSON Lines, CSV or RESP.

    \b
    Examples:
      rdbtool dump dump.rdb --match 'user:*' | jq .value
      rdbtool dump dump.rdb --format csv -o keys.csv
      rdbtool dump dump.rdb --format resp | redis-cli --pipe
    """
    from rdbtool.dump import dump_csv, dump_jsonl, dump_resp

    if framed and form is not Format.JSONL:
        raise BadArgument("--framed goes only with --format jsonl")
    if target is not None and form is not Format.CSV:
        raise BadArgument(
            "--target goes only with --format csv", hint="`rdbtool convert` changes the version."
        )
    holder = None if target is None else find_target(target)
    selection = options.key_filter(dbs, keys, match, exclude, types)
    shares_terminal = output == STANDARD_STREAM and sys.stdout.isatty()
    with (
        open_outputs(
            [output], sources=[source], force=force, as_json=as_json, binary=form is Format.RESP
        ) as files,
        progress_bar("Dumping", hidden=quiet or shares_terminal) as on_progress,
        open_source(source, on_progress, access=access) as reader,
    ):
        out = Sink(files[0].write)
        if form is Format.JSONL:
            dumped = dump_jsonl(reader, selection, out, framed=framed)
        elif form is Format.CSV:
            dumped = dump_csv(reader, selection, out, holder)
        else:
            dumped = dump_resp(reader, selection, out)
        out.drain()
    for warning in dumped.warnings:
        warn(f"warning: {warning}")
    if as_json:
        print_json({"ok": True, "path": output, "keys": dumped.keys, "warnings": dumped.warnings})
