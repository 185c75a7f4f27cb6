"""Reads an AOF as a source, by replaying it to its end or to a given time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rdbkit.aof.archive.index import FILE_NAME
from rdbkit.aof.locate import PART_NAME, manifest_naming, one_part_only
from rdbkit.aof.log import Log, single_file
from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.io.stores import is_store_url
from rdbkit.kernels._filter import KeyFilter
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.read.reader import Reader
from rdbtool.common.endpoints import option
from rdbtool.common.notices import notify
from rdbtool.common.units import now_ms
from rdbtool.data_directory.config import ServerConfig, vocabulary_of
from rdbtool.logs.replay.settings import USUAL_MAX_MEMORY, Settings
from rdbtool.sources.base import LocalSource
from rdbtool.sources.files import FileSource


class JoinedShards(Log):
    """Holds a cluster's dataset at a moment, as an AOF that has only a snapshot."""

    moment_ms: int
    command_count: int  # This many commands were replayed for it.
    uncarried: Ledger  # This lists what those replays lost.


@dataclass(frozen=True)
class LogSource(LocalSource):
    as_of_ms: int | None = option("--as-of", "--until")
    aliases: Mapping[bytes, bytes] | None = option("--map-command")
    skipped: Sequence[bytes] = option("--skip-command", "--keep-command", default=())
    config: ServerConfig | None = option("--config")
    max_memory: int = option("--max-memory", default=USUAL_MAX_MEMORY)
    server: str | None = option("--server")
    # A command offers its filter, so that the commands of other keys need not be run.
    selection: KeyFilter | None = option("filters")
    clock_ms: int | None = option("clock")

    @property
    def settings(self) -> Settings:
        selection, clock_ms = self.selection or KeyFilter(), self.clock_ms or now_ms()
        return Settings(self.max_memory, self.server, self.config, selection, clock_ms=clock_ms)

    @property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.config, self.aliases, self.skipped)

    @contextmanager
    def open(self) -> Iterator[Reader]:
        from rdbtool.logs.datasets import replayed

        with self.open_log() as log, replayed(log, self.as_of_ms, self.settings) as reader:
            yield reader

    @contextmanager
    def open_log(self) -> Iterator[Log]:
        from rdbkit.aof.opening import open_log

        with open_log(self.path, self.vocabulary, self.on_progress) as log:
            log.name, log.on_progress = self.name, self.on_progress
            yield log


@dataclass(frozen=True)
class MultiPartLog(LogSource):
    kind = "a multi-part AOF"


@dataclass(frozen=True)
class SingleLog(FileSource, LogSource):
    kind = "a single-file AOF"

    @property
    def manifest(self) -> Path | None:
        """Returns the manifest that names this file as a part."""
        return manifest_naming(self.path) if self.pipe is None and not is_store_url(self.name) else None

    @contextmanager
    def open(self) -> Iterator[Reader]:
        """A base with no commands after it is read as a dump, even if a manifest names it."""
        from rdbtool.logs.datasets import replayed

        with self.open_file() as opened, single_file(opened, self.vocabulary) as log:
            (part,) = log.parts
            if self.as_of_ms is None and part.facts is not None and part.facts.size == part.size:
                if manifest := self.manifest:
                    notify(
                        f"{self.name} is only the base of an AOF. For the later writes too, name {manifest}."
                    )
                yield Reader(part.source.reopened())
                return
            self._refuse_part()
            with replayed(log, self.as_of_ms, self.settings) as reader:
                yield reader

    @contextmanager
    def open_log(self) -> Iterator[Log]:
        self._refuse_part()
        with self.open_file() as opened, single_file(opened, self.vocabulary) as log:
            log.on_progress = self.on_progress
            yield log

    def _refuse_part(self) -> None:
        """A part that was copied away from the rest is read, with a warning."""
        if manifest := self.manifest:
            raise one_part_only(self.path, manifest)
        if FILE_NAME.fullmatch(self.path.name):
            notify(f"{self.name} is only one segment of an archive. For all of the data, name its directory.")
        if PART_NAME.fullmatch(self.path.name):
            notify(
                f"{self.name} is named like one part of a multi-part AOF, but no manifest beside it names it."
            )
