"""Reads what a server's redis.conf says about its files and its commands."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from rdbkit.errors import BadArgument
from rdbkit.text import quoted

if TYPE_CHECKING:
    from rdbkit.aof.vocabulary import Vocabulary

FILE_NAMES = ("dbfilename", "appendfilename", "appenddirname")
USUAL_LOG_NAME = "appendonly.aof"
_USUAL_DATABASES = 16


@dataclass(frozen=True)
class ServerConfig:
    """`lines` has the directives, with lower-case names, including those of included files.

    An `include` line is kept if the server may read other files for it than we did.
    """

    path: str
    lines: Sequence[Sequence[str]]

    @cached_property
    def values(self) -> dict[str, str]:
        """Returns the last value of each directive that takes one value."""
        return {words[0]: words[1] for words in self.lines if len(words) == 2}

    @property
    def names(self) -> dict[str, str]:
        """Returns the file names that are set. The default AOF name is included if no include can set it."""
        usual = {"appendfilename": USUAL_LOG_NAME} if self.is_complete else {}
        return usual | {name: self.values[name] for name in FILE_NAMES if name in self.values}

    @property
    def is_complete(self) -> bool:
        return "include" not in self.values

    @property
    def appendonly(self) -> bool | None:
        """Returns None if `appendonly` is not set, or if a later include could change it."""
        last = [words for words in self.lines if words[0] in ("appendonly", "include")][-1:]
        return last[0][-1].lower() == "yes" if last and last[0][0] == "appendonly" else None

    @property
    def databases(self) -> tuple[int, str] | None:
        """Returns the number of databases, and the directive that sets it."""
        is_cluster = self.values.get("cluster-enabled", "").lower() == "yes"
        name = "cluster-databases" if is_cluster else "databases"
        if (number := self.values.get(name, "")).isdecimal():
            return int(number), f"`{name} {number}`"
        if is_cluster:
            return 1, "`cluster-enabled yes`, and so only database 0"
        return (_USUAL_DATABASES, f"the usual {_USUAL_DATABASES} databases") if self.is_complete else None

    def too_few_databases(self, highest_db: int) -> str | None:
        """Says why the server cannot take keys of that database, if it cannot."""
        if self.databases is None or highest_db < self.databases[0]:
            return None
        return f"the configuration has {self.databases[1]}, but the data reaches database {highest_db}"

    @property
    def renames(self) -> list[Sequence[str]]:
        return [words for words in self.lines if words[0] == "rename-command" and len(words) == 3]

    def only_renames(self) -> Self:
        return type(self)(self.path, self.renames)


def vocabulary_of(
    config: ServerConfig | None, aliases: Mapping[bytes, bytes] | None, skipped: Sequence[bytes] = ()
) -> "Vocabulary":
    """An alias in `aliases` wins over a rename-command in the configuration."""
    from rdbkit.aof.vocabulary import Vocabulary

    renamed: dict[bytes, bytes] = {}
    for _, old, new in config.renames if config else ():
        usual = os.fsencode(old).upper()
        if new:
            renamed[os.fsencode(new).upper()] = renamed.pop(usual, usual)
    return Vocabulary({**renamed, **(aliases or {})}, skipped)


def read_config(path: str) -> ServerConfig:
    """A relative include starts from the server's working directory, which its configuration does not tell.

    That is most likely our own working directory or the file's directory, so both are tried.
    """
    from rdbkit.config.lines import directives_in

    readings, missing = [], None
    for start in dict.fromkeys(map(os.path.realpath, (".", os.path.dirname(path)))):
        try:
            readings.append(ServerConfig(path, list(directives_in(path, start))))
        except FileNotFoundError as error:
            if error.filename == path or not os.path.exists(path):
                raise
            missing = error
    if missing is not None and not readings:
        hint = "A relative include starts from the server's working directory. Run this command from there."
        raise BadArgument(
            f"the configuration includes {missing.filename}, which is missing", path=path, hint=hint
        )
    fullest = max(readings, key=lambda each: len(each.lines))
    for name in ("dir", *FILE_NAMES):
        if len({each.values[name] for each in readings if name in each.values}) > 1:
            cause = (
                f"its relative includes set `{name}` one way from this directory, and another from its own"
            )
            raise BadArgument(cause, path=path, hint="Give the includes absolute paths.")
    return fullest


def checked_aliases(aliases: dict[bytes, bytes], option: str) -> dict[bytes, bytes]:
    """Refuses a renaming whose usual name is no command."""
    usual = vocabulary_of(None, None, ())
    for name in aliases.values():
        if usual.signature_of(name) is None and not usual.is_container(name):
            raise BadArgument(f"{option}: {quoted(name)} is not a command that rdbkit knows")
    return aliases
