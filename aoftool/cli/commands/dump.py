"""Defines `aoftool dump`."""

import sys
from collections.abc import Iterator
from typing import Annotated

from aoftool.choices import Format
from aoftool.cli.framework import options
from aoftool.dump._lines import Printer
from aoftool.dump.run import dump_log, left_out
from rdbkit.aof.log import Log
from rdbkit.errors import BadArgument
from rdbkit.kernels._buffer import Sink
from rdbkit.text import quoted
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import Section, option, takes
from rdbtool.cli.framework.outputs import open_outputs
from rdbtool.cli.framework.parsing import command_name
from rdbtool.cli.framework.printing import print_json, warn_all
from rdbtool.cli.framework.source_options import Given, log_options
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import inform
from rdbtool.common.outputs import format_by_ending
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import parse_moment_ms, reading_notes


@takes(given=log_options)
def dump(
    log: options.LogName,
    form: Annotated[
        Format | None,
        option(None, "The output's format. Default: by the output's name, or text.", "--format"),
    ] = None,
    follows: Annotated[
        bool,
        option(
            None, "Then wait for more commands, even across AOF rewrites, until Ctrl-C.", "--follow", "-f"
        ),
    ] = False,
    output: shared.OutputOrStandard = STANDARD_STREAM,
    commands: Annotated[
        list[str] | None,
        option("NAME", "Take only commands of this name.", "--command", section=Section.FILTERS),
    ] = None,
    since: Annotated[
        str | None, option("TIME", "Take only commands from this time on.", section=Section.FILTERS)
    ] = None,
    until: Annotated[
        str | None, option("TIME", "Take only commands up to this time.", section=Section.FILTERS)
    ] = None,
    force: shared.Force = False,
    dbs: shared.Dbs = None,
    keys: shared.Keys = None,
    match: shared.Match = None,
    exclude: shared.Exclude = None,
    keys_from: shared.KeysFrom = None,
    exclude_from: shared.ExcludeFrom = None,
    sample: shared.Sample = None,
    as_json: shared.AsJson = False,
    quiet: shared.Quiet = False,
    *,
    given: Given,
) -> None:
    """Print a line for each command: position, time, database and arguments.

    \b
    Examples:
      aoftool dump /var/lib/redis --command flushall
      aoftool dump /var/lib/redis --key user:42 --since '1h ago'
      aoftool dump /var/lib/redis --follow --match 'order:*' --format jsonl
    """
    if form is None:
        named = format_by_ending(
            output, (*Format, "aof"), "To keep this name, say what to write with --format."
        )
        form = Format.RESP if named == "aof" else Format(named or Format.TEXT)
    if follows and output != STANDARD_STREAM:
        raise BadArgument("--follow never ends, so it cannot finish a file", hint="Redirect it with >.")
    since_ms, until_ms = (None if text is None else parse_moment_ms(text) for text in (since, until))
    if since_ms is not None and until_ms is not None and since_ms > until_ms:
        raise BadArgument("--since is later than --until")
    selection, names = (
        shared.key_filter(None, keys, match, exclude, None, keys_from, exclude_from, sample),
        [*map(command_name, commands or ())],
    )
    hidden = quiet or follows or (output == STANDARD_STREAM and sys.stdout.isatty())
    with (
        open_outputs([output], sources=[log], force=force, as_json=as_json, binary=form is Format.RESP) as (
            file,
        ),
        options.opened(log, Options(given), label="Dumping", hidden=hidden) as opened,
    ):
        for name in names:
            if not all(part.vocabulary.knows(name) for part in opened.parts):
                inform(f"No standard command is named {quoted(name)}, so check its spelling.")
        printer = Printer(Sink(file.write), form, selection, names, dbs or (), since_ms, until_ms)
        dump_log(
            opened,
            printer,
            file.flush,
            (since_ms, until_ms),
            follows=follows,
            checks_first=form is Format.RESP,
        )
    notes = [*reading_notes(since, until), *_notes(opened, printer, form)]
    if as_json:
        print_json({"ok": True, "path": output, "commands": printer.printed, "notes": notes})
    elif not quiet:
        warn_all(f"note: {note}" for note in notes)


def _notes(log: Log, printer: Printer, form: Format) -> Iterator[str]:
    yield from left_out(printer)
    if form is Format.RESP and (not log.is_loadable or (log.base_facts and log.base_facts.encodings)):
        yield "The keys of the base are not in this output. `rdbtool dump --format resp` gives all the data."
