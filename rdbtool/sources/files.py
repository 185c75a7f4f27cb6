"""Reads one file or one pipe as a source."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rdbkit.io.inputs import Input, open_input
from rdbkit.rdb.read.reader import Reader
from rdbkit.stored.reading import StoredFile
from rdbtool.sources.base import LocalSource

if TYPE_CHECKING:
    from rdbkit.aof.log import Log


@dataclass(frozen=True)
class FileSource(LocalSource):
    # A pipe stays open, since it can be read only once.
    pipe: Input | None = field(default=None, kw_only=True)
    # Only through this can the file be mended, decrypted or fetched from a bucket.
    stored: StoredFile | None = field(default=None, kw_only=True)

    @property
    def can_be_reopened(self) -> bool:
        return self.pipe is None

    def open_file(self) -> AbstractContextManager[Input]:
        if self.pipe is not None:
            return nullcontext(self.pipe)
        if self.stored is not None:
            return self.stored.open(self.on_progress)
        return open_input(self.path, name=self.name, on_progress=self.on_progress)


@dataclass(frozen=True)
class DumpFile(FileSource):
    kind = "a dump"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        with self.open_file() as opened:
            yield Reader(opened)

    @contextmanager
    def open_log(self) -> Iterator["Log"]:
        """A dump counts as an AOF that has no commands."""
        from rdbkit.aof.log import single_file
        from rdbkit.aof.vocabulary import Vocabulary

        with self.open_file() as opened, single_file(opened, Vocabulary()) as log:
            yield log


@dataclass(frozen=True)
class JsonLinesFile(FileSource):
    kind = "JSON Lines"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        from rdbkit.jsonl.reader import read_json_lines

        with self.open_file() as opened, read_json_lines(opened) as reader:
            yield reader
