"""Describes the server that is to start: its release, its settings and its user."""

import os
import pwd
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import BadArgument
from rdbkit.protocol.quoted_words import memory_size
from rdbkit.rdb.targets import Target
from rdbtool.data_directory.config import ServerConfig, vocabulary_of
from rdbtool.data_directory.contents import USUAL_NAMES


class User(NamedTuple):
    uid: int
    gid: int
    groups: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Release:
    target: Target
    name: str
    modules: Sequence[str] = ()  # These are stated as module_builds.py takes them.
    has_unknown_modules: bool = False
    commands: frozenset[bytes] | None = None  # Only a binary can list its commands.
    is_newer: bool = False  # The release is later than `target`, which is the last one that rdbkit knows.

    def since(self, redis: tuple[int, int], *, valkey: bool) -> bool:
        return valkey if self.target.family == "valkey" else self.target.release >= redis


@dataclass(frozen=True)
class Settings:
    """`config` is None if the server's defaults apply. `assumed` has directives that it is taken to have."""

    directory: Path
    config: ServerConfig | None
    assumed: dict[str, str] = field(default_factory=dict)

    def value(self, name: str, default: str = "") -> str:
        return self.assumed.get(name) or (self.config.values if self.config else {}).get(name, default)

    def is_on(self, name: str, *, default: bool = False) -> bool:
        return self.value(name, "yes" if default else "no").lower() == "yes"

    def size(self, name: str) -> int:
        try:
            return memory_size(self.value(name, "0"))
        except ValueError as error:
            raise BadArgument(f"{name}: {error}", path=self._path) from None

    @property
    def _path(self) -> str | None:
        return self.config.path if self.config else None

    def lines(self, *names: str) -> list[Sequence[str]]:
        return [words[1:] for words in (self.config.lines if self.config else ()) if words[0] in names]

    @cached_property
    def names(self) -> dict[str, str]:
        return {name: self.value(name, usual) for name, usual in USUAL_NAMES.items()}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.config, None)

    @property
    def appendonly(self) -> bool:
        return self.is_on("appendonly")

    @property
    def is_cluster(self) -> bool:
        return self.is_on("cluster-enabled")

    @property
    def is_replica(self) -> bool:
        return any(" ".join(each).lower() != "no one" for each in self.lines("replicaof", "slaveof")[-1:])

    @property
    def databases(self) -> int:
        name, usual = ("cluster-databases", "1") if self.is_cluster else ("databases", "16")
        if not (number := self.value(name, usual)).isdecimal():
            raise BadArgument(f"{name} is not a number", path=self._path)
        return int(number)

    @property
    def dump(self) -> Path:
        return self.directory / self.names["dbfilename"]

    @property
    def single_log(self) -> Path:
        return self.directory / self.names["appendfilename"]

    @property
    def manifest(self) -> Path:
        return self.directory / self.names["appenddirname"] / f"{self.names['appendfilename']}.manifest"

    @property
    def cluster_file(self) -> Path:
        return self.directory / self.value("cluster-config-file", "nodes.conf")


class Setup(NamedTuple):
    settings: Settings
    release: Release
    user: User
    now_ms: int


def user_of(name: str | None, directory: Path) -> User:
    """`name` is a user's name, UID or UID:GID. Without it, the user is the directory's owner."""
    status = directory.stat()
    numbers = re.fullmatch(r"([0-9]{1,10})(?::([0-9]{1,10}))?", str(status.st_uid) if name is None else name)
    try:
        entry = pwd.getpwuid(int(numbers[1])) if numbers else pwd.getpwnam(name or "")
    except KeyError:
        if numbers is None:
            raise BadArgument(f"this machine has no user {name!r}; give its number instead") from None
        return User(int(numbers[1]), int(numbers[2] or (status.st_gid if name is None else numbers[1])))
    gid = int(numbers[2]) if numbers and numbers[2] else entry.pw_gid
    return User(entry.pw_uid, gid, frozenset(os.getgrouplist(entry.pw_name, gid)))
