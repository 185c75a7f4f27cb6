"""Defines a version of a key, the question that it answers, and the result."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from rdbkit.aof.log import Gap
from rdbkit.errors import Error
from rdbkit.kernels._filter import KeyFilter
from rdbkit.protocol.reach import KeyName
from rdbtool.diff.changes import Change

Event: TypeAlias = Literal[
    "present", "created", "changed", "deleted", "expired", "flushed", "renamed", "moved", "swapped"
]


@dataclass(frozen=True)
class Query:
    key: bytes
    dbs: tuple[int, ...] = ()  # Without any, every database counts.
    since_ms: int | None = None
    until_ms: int | None = None
    with_values: bool = False
    max_changes: int = 10

    @property
    def selection(self) -> KeyFilter:
        return KeyFilter(dbs=self.dbs, keys=[self.key])

    @property
    def has_period(self) -> bool:
        return self.since_ms is not None or self.until_ms is not None

    def asks_for(self, name: KeyName) -> bool:
        return name[1] == self.key and (not self.dbs or name[0] in self.dbs)

    def overlaps(self, earliest_ms: int | None, latest_ms: int | None) -> bool:
        """An unknown time can be in any period."""
        if self.since_ms is not None and latest_ms is not None and latest_ms < self.since_ms:
            return False
        return self.until_ms is None or earliest_ms is None or earliest_ms <= self.until_ms


class Origin(NamedTuple):
    """Says where a version was found. A deadline that passed with nothing logged has only a time."""

    kind: Literal["command", "deadline", "base", "gap", "backup", "dump"]
    time_ms: int | None
    place: str | None = None  # This is a command's position, or the name of a snapshot.
    command: str | None = None
    arguments: tuple[bytes, ...] = ()  # These are the first few, and each is cut short.
    more_arguments: int = 0
    in_transaction: bool = False


class Version(NamedTuple):
    origin: Origin
    event: Event
    name: KeyName
    type: str | None  # This is None if the key is absent.
    expires_at_ms: int | None
    length: int | None
    changes: list[Change]
    more_changes: int
    is_compared: bool  # If False, `changes` has only what could be seen without reading the whole value.
    came_from: KeyName | None
    went_to: KeyName | None
    members: bytes | None  # These are the JSON members of a dump line, from `value` on.


@dataclass
class History:
    """`versions` can be read once, oldest first. With a `problem`, some of the source was not read."""

    kind: Literal["aof", "archive", "backups", "dump"]
    versions: Iterable[Version]
    has_existed: bool  # This is True even if none of the versions is in the period.
    begins_at_ms: int | None = None
    begins_with_snapshot: bool = True
    gaps: list[Gap] = field(default_factory=list)
    problem: Error | None = None
    ends_at_ms: int | None = None  # Only an archive says up to when it has every write.
