"""Adds commands to a program. A run that names one imports no other, and starts sooner."""

import importlib
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

import typer
from typer.core import TyperCommand

from rdbkit.client.addresses import has_login
from rdbkit.errors import BadArgument
from rdbkit.io.places import open_store
from rdbkit.io.stores import is_store_url
from rdbtool.cli.framework.declaring import Section
from rdbtool.cli.framework.exits import guarded
from rdbtool.common.paths import address_kind, is_address

# These arguments are addresses, or data that can look like one. Their own parsers never print them.
_MAY_HOLD_LOGINS = {
    "source",
    "sources",
    "a",
    "b",
    "log",
    "file",
    "url",
    "to",
    "key",
    "keys",
    "pattern",
    "exclude_value",
    "match",
    "exclude",
    "rename_prefix",
}
_POSITIONS = {"at", "before", "skip"}
_MAY_BE_IN_BUCKETS = {"copy_to", "html", "output", "place", "suspects"}


class _StrictCommand(TyperCommand):
    """Refuses arguments that the parser would drop, or that a message might print with a password."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, extra, order = self.make_parser(ctx).parse_args(args=list(args))
        for parameter, count in Counter(order).items() if not ctx.resilient_parsing else ():
            given, flag = values.get(parameter.name or ""), parameter.opts[0]
            label = flag if flag.startswith("-") else str(parameter.metavar)
            if count > 1 and isinstance(given, str):
                raise BadArgument(f"{label} is given {count} times, but takes one value")
            for text in given if isinstance(given, list | tuple) else [given]:
                is_suspect = has_login if parameter.name in _POSITIONS else is_address
                if parameter.name in _MAY_BE_IN_BUCKETS and isinstance(text, str) and is_store_url(text):
                    open_store(text)  # This refuses an address with a login, and contacts nothing.
                elif isinstance(text, str) and parameter.name not in _MAY_HOLD_LOGINS and is_suspect(text):
                    hint = "If a file's name only looks like an address, write ./ in front of it."
                    raise BadArgument(f"{label} cannot be {address_kind(text)}", hint=hint)
        if any(map(is_address, extra)) and not ctx.resilient_parsing:
            raise BadArgument("there is one argument too many, and it is an address")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in ("Arguments", "Options", *Section)
        }
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if row := parameter.get_help_record(ctx):
                sections[getattr(parameter, "rich_help_panel", None) or usual].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def program_with(modules: Mapping[str, str]) -> typer.Typer:
    """`modules` gives the module of each command, in which a function has the command's name."""
    app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
    for name in [each for each in sys.argv[1:2] if each in modules] or modules:
        command = getattr(importlib.import_module(modules[name]), name)
        summary = (command.__doc__ or "").partition("\n")[0]  # The parser's own summary would be cut short.
        app.command(cls=_StrictCommand, short_help=summary)(guarded(command))
    return app
