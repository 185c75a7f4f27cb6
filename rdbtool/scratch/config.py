"""Picks the directives of a user's redis.conf that can reach nothing outside a scratch directory."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol

from rdbkit.config.directives import DIRECTIVES

_REACHES_OUT = re.compile(
    r"dir|dbfilename|append(file|dir)name|pidfile|logfile|aclfile|user|requirepass|rename-command|loadmodule"
    r"|port|bind.*|unixsocket.*|socket-mark-id|daemonize|supervised|sentinel|import-mode"
    r"|(tls|rdma|syslog|cluster|repl|replica|min-replicas)-.*|replicaof|master(auth|user)"
)
# The settings of a module begin with its name and a dot, except those of the modules that Redis bundles.
_OF_MODULES = re.compile(r"loadmodule|(search|ts|bf|cf)-.+|.+\..+")
_COMPACTION_POLICY = ("compaction_policy", "ts-compaction-policy")


class Directives(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def lines(self) -> Sequence[Sequence[str]]: ...


class Config(NamedTuple):
    lines: list[list[str]]
    left_out: list[str]

    def values(self, name: str) -> list[list[str]]:
        return [values for each, *values in self.lines if each == name]


def harmless_config(config: Directives | None, *, also: Collection[str] = ()) -> Config:
    """Unknown directives are left out too, since their effect is unknown."""
    lines, left_out = [], dict[str, None]()
    for words in (list(each) for each in (config.lines if config else ()) if each[0] != "include"):
        known = DIRECTIVES.get(words[0])
        if words[0] in also or (known is not None and not _REACHES_OUT.fullmatch(known.name)):
            lines.append(words)
        else:
            left_out[words[0]] = None
    return Config(lines, list(left_out))


def module_config(config: Directives | None) -> list[list[str]]:
    """Returns only the lines that load modules and that set them up."""
    if config is None:
        return []
    directories = (Path(words[-1]) for words in config.lines if words[0] == "dir")
    folders = [*directories, Path(), Path(config.path).parent]
    lines = [list(words) for words in config.lines if _OF_MODULES.fullmatch(words[0])]
    for words in lines:
        if words[0] == "loadmodule" and len(words) > 1:  # The scratch server runs in another directory.
            places = (Path(folder, words[1]).absolute() for folder in folders)
            words[1] = next((str(place) for place in places if place.exists()), words[1])
    return lines


def has_compaction_policy(config: Directives | None) -> bool:
    """The time series module takes it as an argument, or since Redis 8 as a directive."""
    pairs = (pair for words in module_config(config) for pair in pairwise(words))
    return any(value and name.lower() in _COMPACTION_POLICY for name, value in pairs)
