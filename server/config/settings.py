"""Reads the value of every directive from redis.conf and the command line."""

import difflib
import os
import sys
from collections.abc import Sequence

from rdbkit.config.directives import DIRECTIVES, NotSupported
from rdbkit.config.lines import Line, parse_lines, read_lines, with_includes
from rdbkit.errors import BadArgument, Unsupported
from rdbkit.rdb.targets import Target, find_target


class Settings(dict[str, str]):
    """The keys are the directives' present names, not their older spellings."""

    def __init__(self) -> None:
        super().__init__({directive.name: directive.default for directive in DIRECTIVES.values()})
        self.path = ""
        self.in_file = dict(self)  # These are the values that the file alone would set.
        self.users: list[Line] = []  # The server checks these.
        self.included_users: set[str] = set()

    def flag(self, name: str) -> bool:
        return self[name] == "yes"

    @property
    def target(self) -> Target | None:
        """The server that snapshots are written for. It is None for `rdb-target auto`."""
        return None if self["rdb-target"] == "auto" else find_target(self["rdb-target"])

    def number(self, name: str) -> int:
        return int(self[name])

    def own_port(self, *, is_tls: bool) -> int:
        return (is_tls and self.number("tls-port")) or self.number("port")


def read_settings(arguments: Sequence[str]) -> Settings:
    """Parses `[redis.conf] [--directive value...]...`."""
    settings = Settings()
    lines: list[Line] = []
    for position, argument in enumerate(arguments):
        # As in Redis, a directive's first value may itself begin with two dashes.
        awaits_value = bool(lines) and len(lines[-1].words) == 1 and argument[2:].lower() not in DIRECTIVES
        if argument.startswith("--") and not awaits_value:
            lines.append(
                Line(argument[2:].replace("=", " ", 1).split(maxsplit=1) or [""], "the command line")
            )
        elif argument == "-" and position in (0, len(arguments) - 1):
            lines += parse_lines(sys.stdin.buffer, "standard input")
        elif argument.startswith("-") and not lines:
            hint = "A directive has two dashes and its whole name, as in --port 6380."
            raise BadArgument(f"{argument[:2]!r} is not a directive", hint=hint)
        elif position == 0:
            settings.path = os.path.abspath(argument)
        elif lines:
            lines[-1].words.append(argument)
        else:
            raise BadArgument(f"{argument!r} is neither the first argument, a file, nor a --directive")
    seen_save = False
    for line in with_includes([*(read_lines(arguments[0]) if settings.path else ()), *lines], settings):
        name = line.words[0].lower()
        if name == "user":
            settings.users.append(line)
            if line.number is not None and line.path not in (arguments[0], "standard input"):
                settings.included_users.update(line.words[1:2])
            continue
        earlier_rules = settings["save"] if seen_save else ""
        _apply(settings, line._replace(words=[name, ""]) if line.words == ["save"] else line)
        if name == "save" and settings["save"]:  # Save rules add up, unlike other directives.
            settings["save"] = f"{earlier_rules} {settings['save']}".strip()
        seen_save |= name == "save"
        if line.number is not None and line.path != "standard input":
            settings.in_file[DIRECTIVES[name].name] = settings[DIRECTIVES[name].name]
    return settings


def _apply(settings: Settings, line: Line) -> None:
    """Error messages leave out the values, since a value may be a password."""
    name, *values = line.words
    if (directive := DIRECTIVES.get(name.lower())) is None:
        close = difflib.get_close_matches(name.lower(), DIRECTIVES, n=1)
        hint = f"Did you mean {close[0]}?" if close else None
        raise BadArgument(f"unknown directive {name[:60]!r}", path=line.path, line=line.number, hint=hint)
    try:
        settings[directive.name] = directive.parse(values, settings[directive.name])
    except NotSupported as error:
        hint = "Remove the directive only if this server can do without what it asks for."
        raise Unsupported(f"{name}: {error}", path=line.path, line=line.number, hint=hint) from None
    except ValueError as error:
        raise BadArgument(f"{name}: {error}", path=line.path, line=line.number) from None
