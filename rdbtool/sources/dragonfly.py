"""Reads the set of `.dfs` files of one Dragonfly snapshot as a source."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from rdbkit.errors import BadArgument
from rdbkit.rdb.dragonfly.names import summaries_in, summary_for
from rdbkit.rdb.dragonfly.sets import open_set
from rdbkit.rdb.read.reader import Reader
from rdbtool.data_directory.contents import holds_server_files
from rdbtool.sources.base import LocalSource

_LISTED_NAMES = 10


@dataclass(frozen=True)
class DragonflySet(LocalSource):
    """`path` is any file of the set, or a directory that holds nothing else of a server."""

    kind = "a set of Dragonfly's .dfs files"

    def open(self) -> AbstractContextManager[Reader]:
        return open_set(self._summary(), self.name, self.on_progress)

    def _summary(self) -> Path:
        if not self.path.is_dir() and (summary := summary_for(self.path)):
            return summary
        summaries = summaries_in(self.path)
        if len(summaries) == 1 and not holds_server_files(self.path):
            return summaries[0]
        cause = f"the directory holds {len(summaries)} sets of .dfs files"
        if len(summaries) == 1:
            cause = "the directory holds both a set of .dfs files and a dump or an AOF"
        names = ", ".join(map(str, summaries[-_LISTED_NAMES:]))
        raise BadArgument(cause, path=self.name, hint=f"Name one file, such as {names}.")
