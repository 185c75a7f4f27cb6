"""Defines what every kind of source offers."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rdbkit.errors import BadArgument
from rdbkit.io.inputs import OnProgress
from rdbkit.rdb.read.reader import Reader
from rdbtool.common.endpoints import Endpoint

if TYPE_CHECKING:
    from rdbkit.aof.archive.reading import Archive
    from rdbkit.aof.log import Log


@dataclass(frozen=True)
class Source(Endpoint, ABC):
    on_progress: OnProgress | None = field(default=None, kw_only=True, repr=False)

    @abstractmethod
    def open(self) -> AbstractContextManager[Reader]:
        """Opens the dataset for one pass."""

    def open_log(self) -> AbstractContextManager["Log"]:
        hint = "`rdbtool` reads it. A server's AOF is read from its data directory."
        raise BadArgument(f"this is {self.kind}, and not an AOF", path=self.name, hint=hint)

    def open_joined(self) -> AbstractContextManager["Log"]:
        """Is like `open_log`, but gives the shards of a cluster's archive as one snapshot."""
        return self.open_log()

    def problem_at_start(self) -> str | None:
        """Says why a server with the given configuration would not load the data that `open` gives."""
        return None

    @property
    def can_be_reopened(self) -> bool:
        """Says whether a second `open` gives the same data without loading a server."""
        return False


class ShardedSource(Source):
    @abstractmethod
    def open_shards(self, moment_ms: int | None = None) -> AbstractContextManager[dict[str, "Archive"]]:
        """Gives the archives of the shards by folder, once they are past that moment."""


@dataclass(frozen=True)
class LocalSource(Source):
    """If the source was unpacked from a tar, its `name` differs from its `path`."""

    path: Path

    @property
    def is_unpacked(self) -> bool:
        return Path(self.name) != self.path and self.name != "standard input"

    @property
    def can_be_reopened(self) -> bool:
        return True

    def name_of(self, path: Path) -> str:
        """Returns the name for messages of a file inside this source."""
        return self.name if path == self.path else str(Path(self.name, path.relative_to(self.path)))
