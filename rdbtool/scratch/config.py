"""Picks the directives of a user's redis.conf that can reach nothing outside a scratch directory."""

import re
from collections.abc import Collection
from typing import NamedTuple

from rdbkit.config.directives import DIRECTIVES
from rdbtool.data_directory.config import ServerConfig

_REACHES_OUT = re.compile(
    r"dir|dbfilename|append(file|dir)name|pidfile|logfile|aclfile|user|requirepass|rename-command|loadmodule"
    r"|port|bind.*|unixsocket.*|socket-mark-id|daemonize|supervised|sentinel|import-mode"
    r"|(tls|rdma|syslog|cluster|repl|replica|min-replicas)-.*|replicaof|master(auth|user)"
)


class Config(NamedTuple):
    lines: list[list[str]]
    left_out: list[str]

    def values(self, name: str) -> list[list[str]]:
        return [values for each, *values in self.lines if each == name]


def harmless_config(config: ServerConfig | None, *, also: Collection[str] = ()) -> Config:
    """Unknown directives are left out too, since their effect is unknown."""
    lines, left_out = [], dict[str, None]()
    for words in (list(each) for each in (config.lines if config else ()) if each[0] != "include"):
        known = DIRECTIVES.get(words[0])
        if words[0] in also or (known is not None and not _REACHES_OUT.fullmatch(known.name)):
            lines.append(words)
        else:
            left_out[words[0]] = None
    return Config(lines, list(left_out))
