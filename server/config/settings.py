"""The value of every directive, read from redis.conf and the command line."""

import codecs
import difflib
import glob
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rdbkit.errors import BadArgument, Unsupported
from rdbkit.protocol.quoted_words import split_words
from server.config.directives import DIRECTIVES, NotSupported

_MAX_INCLUDE_DEPTH = 16
_MAX_FILE_BYTES = 16 << 20
_ALL_RIGHTS = frozenset({"on", "~*", "&*", "+@all"})
_IMPLIED_RULES = frozenset({"sanitize-payload", "alldbs"})


class Settings(dict[str, str]):
    """By each directive's present name."""

    def __init__(self) -> None:
        super().__init__({directive.name: directive.default for directive in DIRECTIVES.values()})
        self.path = ""
        self.in_file = dict(self)  # as the file alone would set them

    def flag(self, name: str) -> bool:
        return self[name] == "yes"

    def number(self, name: str) -> int:
        return int(self[name])


class _Line(NamedTuple):
    words: list[str]
    path: str
    number: int | None = None


def read_settings(arguments: Sequence[str]) -> Settings:
    """`[redis.conf] [--directive value...]...`"""
    settings = Settings()
    lines: list[_Line] = []
    for position, argument in enumerate(arguments):
        # As in Redis, a directive's first value may itself begin with two dashes.
        awaits_value = bool(lines) and len(lines[-1].words) == 1 and argument[2:].lower() not in DIRECTIVES
        if argument.startswith("--") and not awaits_value:
            lines.append(
                _Line(argument[2:].replace("=", " ", 1).split(maxsplit=1) or [""], "the command line")
            )
        elif argument == "-" and position in (0, len(arguments) - 1):
            lines += _parsed(sys.stdin.buffer.read(_MAX_FILE_BYTES + 1), "standard input")
        elif position == 0:
            settings.path = os.path.abspath(argument)
        elif lines:
            lines[-1].words.append(argument)
        else:
            raise BadArgument(f"{argument!r} is neither the first argument, a file, nor a --directive")
    seen_save, users = False, []
    for line in _with_includes([*(_read(arguments[0]) if settings.path else ()), *lines], settings):
        name = line.words[0].lower()
        if name == "user":  # judged last, when the password is known
            users.append(line)
            continue
        earlier_rules = settings["save"] if seen_save else ""
        _apply(settings, line._replace(words=[name, ""]) if line.words == ["save"] else line)
        if name == "save" and settings["save"]:  # these add up, unlike every other directive
            settings["save"] = f"{earlier_rules} {settings['save']}".strip()
        seen_save |= name == "save"
        if line.number is not None and line.path != "standard input":
            settings.in_file[DIRECTIVES[name].name] = settings[DIRECTIVES[name].name]
    for line in users:
        if not _is_default_user(line.words[1:], settings["requirepass"]):
            _apply(settings, line)
    return settings


def directives_in(path: str, working_directory: str) -> Iterator[list[str]]:
    """Of any server's file and those that it includes, with the names in lower case. Nothing is judged.

    An include is yielded too, after its files, if it matched none or depended on the working directory.
    """
    place, is_absolute = {"dir": working_directory}, False
    for line in _with_includes(_read(path), place, with_markers=True):
        name, *values = line.words
        if (name := name.lower()) == "dir" and len(values) == 1:
            place["dir"] = os.path.join(place["dir"], values[0])
            is_absolute |= os.path.isabs(values[0])
        elif (
            name == "include"
            and _included(values[0], place["dir"])
            and (is_absolute or os.path.isabs(values[0]))
        ):
            continue
        yield [name, *values]


def _is_default_user(words: Sequence[str], password: str) -> bool:
    """Redis's CONFIG REWRITE adds a line that says only what holds without it."""
    login = f"#{hashlib.sha256(os.fsencode(password)).hexdigest()}" if password else "nopass"
    return list(words[:1]) == ["default"] and set(words[1:]) - _IMPLIED_RULES == _ALL_RIGHTS | {login}


def _apply(settings: Settings, line: _Line) -> None:
    """The values stay out of its messages, since one may be a password."""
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


def _with_includes(
    lines: Sequence[_Line], settings: dict[str, str], depth: int = 0, *, with_markers: bool = False
) -> Iterator[_Line]:
    """As in Redis, a relative name starts from the `dir` that the lines before it have set."""
    for line in lines:
        is_include = line.words[0].lower() == "include"
        if is_include and (len(line.words) != 2 or depth == _MAX_INCLUDE_DEPTH):
            cause = "the files include each other" if len(line.words) == 2 else "wrong number of arguments"
            raise BadArgument(f"include: {cause}", path=line.path, line=line.number)
        for path in _included(line.words[1], settings["dir"]) if is_include else ():
            yield from _with_includes(_read(path), settings, depth + 1, with_markers=with_markers)
        if with_markers or not is_include:
            yield line


def _included(pattern: str, directory: str) -> list[str]:
    names = [pattern] if glob.escape(pattern) == pattern else sorted(glob.glob(pattern, root_dir=directory))
    return [str(Path(directory, name)) for name in names]


def _read(path: str) -> list[_Line]:
    with Path(path).open("rb") as file:
        return _parsed(file.read(_MAX_FILE_BYTES + 1), path)


def _parsed(content: bytes, path: str) -> list[_Line]:
    if len(content) > _MAX_FILE_BYTES or b"\0" in content:
        cause = f"this is no redis.conf: it is binary, UTF-16, or over {_MAX_FILE_BYTES >> 20} MiB"
        raise BadArgument(cause, path=path)
    lines = []
    for number, text in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            words = [] if text.lstrip().startswith(b"#") else split_words(text)
        except ValueError as error:
            raise BadArgument(str(error), path=path, line=number) from None
        if words:
            lines.append(_Line([os.fsdecode(word) for word in words], path, number))
    return lines
