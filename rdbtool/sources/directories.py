"""Reads a server's data directory as a source.

The data comes from the dump or the AOF, whichever is current.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

from rdbkit.aof.locate import is_manifest
from rdbkit.aof.log import Log
from rdbkit.errors import BadArgument
from rdbkit.rdb.read.reader import Reader
from rdbtool.common.notices import inform
from rdbtool.data_directory.contents import Contents, contents_of, refuse_broken_links
from rdbtool.data_directory.verdict import Verdict, judge
from rdbtool.sources.files import DumpFile
from rdbtool.sources.logs import LogSource, MultiPartLog, SingleLog


@dataclass(frozen=True)
class DataDirectory(LogSource):
    kind = "a data directory"

    @cached_property
    def contents(self) -> Contents:
        names = self.config.names if self.config else {}
        contents = contents_of(self.path, names)
        refuse_broken_links(contents, names, self._appendonly)
        return contents

    @property
    def _appendonly(self) -> bool | None:
        return None if self.config is None else self.config.appendonly

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.contents, self._appendonly, self.vocabulary)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        source = self.current() if self.as_of_ms is None else self.current_log()
        with source.open() as reader:
            yield reader

    @contextmanager
    def open_log(self) -> Iterator[Log]:
        """Opens the AOF for inspection, even if the server has stopped writing to it."""
        with self.source_at(self.contents.log_or_dump).open_log() as log:
            yield log

    @property
    def file_to_repair(self) -> Path:
        """Damaged files do not show which is current, so this is the AOF unless the server has none."""
        dump = self.contents.dump
        return dump if dump is not None and self._appendonly is False else self.contents.log_or_dump

    def problem_at_start(self) -> str | None:
        appendonly, current = self._appendonly, self.verdict.current
        if appendonly is None or appendonly == (current == self.contents.log):
            return None
        setting = "yes" if appendonly else "no"
        return f"a server with `appendonly {setting}` would ignore {current.name}, and start empty"

    def current(self) -> DumpFile | LogSource:
        return self._chosen(self.verdict.current)

    def current_log(self) -> DumpFile | LogSource:
        """Returns the AOF for a replay, and refuses one that is known to lack the latest writes."""
        return self._chosen(self.verdict.log_or_refusal(self.contents))

    def source_at(self, path: Path) -> DumpFile | LogSource:
        name = self.name_of(path)
        if path != self.contents.log:
            if self.as_of_ms is not None:
                cause = f"the data is in the dump {path.name}, which holds one moment only"
                raise BadArgument(cause, path=self.name, hint="Leave the time out.")
            return DumpFile(name, path, on_progress=self.on_progress)
        self.contents.require_manifest()
        options = {each.name: getattr(self, each.name) for each in fields(LogSource) if each.kw_only}
        return (MultiPartLog if is_manifest(path) else SingleLog)(name, path, **options)

    def _chosen(self, path: Path) -> DumpFile | LogSource:
        if path != self.contents.log and self.contents.log is not None:
            inform(f"Reading {self.name_of(path)}, and not the AOF: {self.verdict.reason}.")
        return self.source_at(path)
