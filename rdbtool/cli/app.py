"""The commands of rdbtool."""

import typer

from rdbtool.cli import convert, diff, dump, inspect, options, repair, verify
from rdbtool.cli.exits import guarded

app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
app.command()(guarded(inspect.inspect))
app.command()(guarded(verify.verify))
app.command()(guarded(dump.dump))
app.command()(guarded(diff.diff))
app.command()(guarded(convert.convert))
app.command()(guarded(repair.repair))


@app.callback(no_args_is_help=True)
def _rdbtool(version: options.Version = False) -> None:
    """Work on Redis and Valkey dumps, without a server. Start with: rdbtool inspect dump.rdb

    \b
    Exit codes:
      0  done; healthy; equal      4  unsupported
      1  done, with a finding      5  a file cannot be read or written
      2  wrong usage               6  refused, and nothing changed
      3  damaged, or not a dump
    """
