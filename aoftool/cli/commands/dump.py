"""aoftool dump"""

import sys
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from aoftool.choices import Format
from aoftool.cli.framework import options
from aoftool.dump._lines import Printer
from aoftool.dump.tail import follow, gap_warning, refuse_to_follow
from rdbkit.aof.log import Log
from rdbkit.errors import BadArgument
from rdbkit.kernels._buffer import Sink
from rdbkit.text import counted
from rdbtool.cli.framework import options as shared
from rdbtool.cli.framework.declaring import takes
from rdbtool.cli.framework.outputs import format_by_ending, open_outputs
from rdbtool.cli.framework.parsing import command_name
from rdbtool.cli.framework.printing import print_json, warn
from rdbtool.cli.framework.source_options import Given, log_options
from rdbtool.common.endpoints import Options
from rdbtool.common.paths import STANDARD_STREAM
from rdbtool.common.units import parse_moment_ms, reading_notes
from rdbtool.logs.times import required_span


@takes(given=log_options)
def dump(
    log: options.LogName,
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Default: by -o's ending, or text."),
    ] = None,
    commands: Annotated[
        list[str] | None, typer.Option("--command", metavar="NAME", help="Only this command.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only from this moment on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only up to this moment.")] = None,
    follows: Annotated[
        bool, typer.Option("--follow", "-f", help="Then wait for more, across rewrites, until Ctrl-C.")
    ] = False,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PATH", help="Write here; .lz4, .gz or .zst compresses.")
    ] = STANDARD_STREAM,
    force: shared.Force = False,
    dbs: shared.Dbs = None,
    keys: shared.Keys = None,
    match: shared.Match = None,
    exclude: shared.Exclude = None,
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
        shared.key_filter(None, keys, match, exclude),
        map(command_name, commands or ()),
    )
    hidden = quiet or follows or (output == STANDARD_STREAM and sys.stdout.isatty())
    with (
        open_outputs([output], sources=[log], force=force, as_json=as_json, binary=form is Format.RESP) as (
            file,
        ),
        options.opened(log, Options(given), label="Dumping", hidden=hidden) as opened,
    ):
        if follows:
            refuse_to_follow(opened)
        if since or until:
            required_span(opened)
        printer = Printer(Sink(file.write), form, selection, names, dbs or (), since_ms, until_ms)
        parts = opened.parts_between(since_ms, until_ms)
        follows = follows and parts[-1:] == range(len(opened.parts))[-1:]
        if form is Format.RESP:  # a server cannot take back the commands that it was given before an error
            for index in parts:
                _refuse_damage(opened, index, follows=follows)
        _print(opened, parts, printer, file.flush, follows=follows)
    notes = [*reading_notes(since, until), *_notes(opened, printer, form)]
    if as_json:
        print_json({"ok": True, "path": output, "commands": printer.printed, "notes": notes})
    elif not quiet:
        for note in notes:
            warn(f"note: {note}")


def _print(log: Log, parts: range, printer: Printer, flush: Callable[[], None], *, follows: bool) -> None:
    def on_gap(message: str) -> None:
        warn(f"warning: {message}")

    for index in parts:
        if index > parts[0] and (cause := log.parts[index].gap_cause):
            on_gap(gap_warning(log.parts[index + 1].name, cause))
        printer.print_all(scanner := log.commands(index), log.parts[index].name)
        _refuse_damage(log, index, follows=follows)
    flush()
    if follows and not printer.is_past_until:
        for more, name in follow(log, scanner, on_gap):
            printer.print_all(more, name)
            flush()
            if printer.is_past_until:
                return


def _refuse_damage(log: Log, index: int, *, follows: bool) -> None:
    is_live = follows and index + 1 == len(log.parts)
    if (damage := log.damage_in(index)) and not (is_live and damage.flaw.is_left_by_a_crash):
        raise damage


def _notes(log: Log, printer: Printer, form: Format) -> Iterator[str]:
    if printer.sweeps:
        yield f"These name no key, but can have changed any: {', '.join(printer.sweeps)}."
    if printer.untimed:
        yield f"Left out {counted(printer.untimed, 'command')} with no time."
    if form is Format.RESP and (not log.is_loadable or (log.base_facts and log.base_facts.encodings)):
        yield "The base's keys are not among these. `rdbtool dump --format resp` gives the whole dataset."
