"""Has typer read a command line, for help, completion, wrong usage and the rarer ways to write a flag."""

import functools
import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NoReturn, get_args

import typer
from typer.core import TyperCommand

from rdbkit.client.addresses import has_login
from rdbkit.errors import BadArgument
from rdbtool.cli.framework.declaring import Section, switch
from rdbtool.cli.framework.exits import Exit
from rdbtool.cli.framework.logins import refuse_misplaced_address
from rdbtool.cli.framework.printing import warn
from rdbtool.common.paths import is_address

Commands = Mapping[str, Callable[..., None]]


def parse_and_run(name: str, description: str, commands: Commands) -> NoReturn:
    try:
        sys.exit(parser_of(description, commands)(prog_name=name, standalone_mode=False))
    except typer.TyperException as error:
        if len(sys.argv) == 1:
            warn(error.format_message())
            sys.exit(Exit.USAGE)
        command = getattr(getattr(error, "ctx", None), "command_path", name)
        raise BadArgument(_usage_cause(error), hint=f"See `{command} --help`.") from None


def parser_of(description: str, commands: Commands) -> typer.Typer:
    app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
    app.callback(no_args_is_help=True, help=description)(_for_typer(_before_any_command))
    for name, command in commands.items():
        summary = (command.__doc__ or "").partition("\n")[0]  # The parser's own summary would be cut short.
        app.command(name, cls=_StrictCommand, short_help=summary)(_for_typer(command))
    return app


def _before_any_command(version: Annotated[bool, switch("--version", "Show the version.")] = False) -> None:
    """start.py answers the flag."""


def _for_typer(command: Callable[..., None]) -> Callable[..., None]:
    """Returns the command with typer's own declarations in its signature."""

    def translated(parameter: inspect.Parameter) -> inspect.Parameter:
        kind, declared = get_args(parameter.annotation)
        declare = typer.Argument if declared.is_argument else typer.Option
        return parameter.replace(annotation=Annotated[kind, declare(*declared.names, **declared.settings)])

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        command(**arguments)

    parameters = [*map(translated, inspect.signature(command).parameters.values())]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    return wrapper


def _usage_cause(error: typer.TyperException) -> str:
    """The parser quotes a command or an option that it does not know, and that can be a misplaced address."""
    message = error.format_message()
    quoted_words = (*sys.argv[1:2], *message.split(": ", 1)[1:])
    if "No such" in message and any(has_login(word) or is_address(word) for word in quoted_words):
        return "an address stands where a command or an option belongs"
    return message


def _in_words(help_text: str) -> str:
    """Drops the parser's ranges, such as [x>=0], and writes its defaults as our own texts do."""
    help_text = re.sub(r"(; )?(\d+<=)?x[<>]=\d+\]$", "]", help_text).removesuffix("  []")
    return re.sub(r"  \[default: (.*)\]$", r" Default: \1.", help_text)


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
                if isinstance(text, str):
                    refuse_misplaced_address(parameter.name or "", label, text)
        if any(map(is_address, extra)) and not ctx.resilient_parsing:
            raise BadArgument("there is one argument too many, and it is an address")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in ("Arguments", "Options", *Section)
        }
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if row := parameter.get_help_record(ctx):
                sections[getattr(parameter, "rich_help_panel", None) or usual].append(
                    (row[0], _in_words(row[1]))
                )
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)
