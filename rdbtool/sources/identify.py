"""Finds out what kind of source a name means. A file is known by its content, and not by its name."""

import errno
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rdbkit.aof.locate import (
    INDEX_NAME,
    SHARDS_NAME,
    archive_at,
    cluster_archive_at,
    has_preamble,
    is_manifest,
    is_tar,
    manifest_naming,
    may_be_log,
)
from rdbkit.client.addresses import is_url
from rdbkit.errors import BadArgument, Damaged, WrongFormat
from rdbkit.io.encryption import Identity
from rdbkit.io.inputs import Input, OnProgress, joint_progress
from rdbkit.io.places import open_store, store_holding
from rdbkit.io.stores import LocalStore, Store, is_store_url
from rdbkit.jsonl.shapes import is_json_lines
from rdbkit.rdb.dragonfly.names import summaries_in, summary_for
from rdbkit.rdb.read.compatibility import newer_version_note
from rdbkit.rdb.read.diagnosis import is_dragonfly
from rdbkit.rdb.read.reader import Reader
from rdbkit.scratch import hidden_scratch
from rdbkit.stored.reading import StoredFile, open_decrypted
from rdbtool.common.endpoints import Options
from rdbtool.common.notices import inform
from rdbtool.common.paths import STANDARD_STREAM, is_address
from rdbtool.common.units import now_ms
from rdbtool.differential.frames import is_differential
from rdbtool.sources.base import Source
from rdbtool.sources.files import DumpFile, FileSource, JsonLinesFile


class Purpose(Enum):
    DATASET = auto()
    LOG = auto()  # A file that is too damaged to show its kind counts as an AOF.
    REPAIR = auto()  # A file that does not decompress counts as an AOF too, and a pipe is left unread.


@contextmanager
def open_source(
    name: str, options: Options, on_progress: OnProgress | None, *, rereadable: bool = False
) -> Iterator[Reader]:
    with open_sources([name], options, on_progress, rereadable=rereadable) as (reader,):
        yield reader


@contextmanager
def open_sources(
    names: Sequence[str], options: Options, on_progress: OnProgress | None, *, rereadable: bool = False
) -> Iterator[list[Reader]]:
    with identified(names, options, on_progress) as sources, ExitStack() as stack:
        yield [stack.enter_context(open_dataset(each, rereadable=rereadable)) for each in sources]


@contextmanager
def open_dataset(source: Source, *, rereadable: bool = False) -> Iterator[Reader]:
    with source.open() as once, once.rereadable() if rereadable else nullcontext(once) as reader:
        if reader.facts.is_newer:
            inform(newer_version_note(reader.facts))
        yield reader


@contextmanager
def identified(
    names: Sequence[str], options: Options, on_progress: OnProgress | None, purpose: Purpose = Purpose.DATASET
) -> Iterator[list[Source]]:
    """Gives each source its options, and refuses any option that is left over. No server is contacted.

    The command's destinations must already have taken their options. The progress of all sources is reported
    as that of one input.
    """
    if list(names).count(STANDARD_STREAM) > 1:
        raise BadArgument("only one source can be `-`", hint="Give the other as a file, or as <(command).")
    report = joint_progress(on_progress)
    # What depends on the clock must come out the same in each replay.
    options.offer("clock", options.peek("shared clock") or now_ms())
    with hidden_scratch(options.peek("--identity") is not None), ExitStack() as stack:
        sources: list[Source] = []
        for side, name in enumerate(names):
            progress = on_progress and partial(report, side)
            if is_url(name) and not is_store_url(name):
                from rdbtool.sources.servers import ServerSource

                sources.append(replace(ServerSource.at(name, options, side), on_progress=progress))
            else:
                source = _Finder(stack, options, progress, purpose).source_named(name)
                sources.append(options.apply(replace(source, on_progress=progress), side))
        options.refuse_unused()
        yield sources


class _Finder:
    """Keeps each pipe open in `stack`, and also each directory that a tar was unpacked into."""

    def __init__(
        self, stack: ExitStack, options: Options, on_progress: OnProgress | None, purpose: Purpose
    ) -> None:
        self._stack, self._options, self._on_progress, self._purpose = stack, options, on_progress, purpose
        self._identities = options.peek("--identity") or ()

    def source_named(self, name: str) -> Source:
        if not name:
            raise BadArgument("the source's name is empty")
        if (stream := self._options.peek("stream")) is not None:  # A program has opened the file itself.
            name = "the stream" if name == STANDARD_STREAM else name
            return self._file(name, Path(name), stream)
        if is_store_url(name):
            return self._in_bucket(name)
        if is_address(name):
            hint = (
                "Write redis://[[user]:password@]host[:port]. The address is left out here, for its password."
            )
            raise BadArgument("the source is no file, and looks like an address without a scheme", hint=hint)
        if name == STANDARD_STREAM and self._purpose is not Purpose.REPAIR:
            return self._file("standard input", Path(name), piped_input())
        return self._at(name, Path(name))

    def _at(self, name: str, path: Path) -> Source:
        if summaries_in(path) if path.is_dir() else path.is_file() and summary_for(path):
            from rdbtool.sources.dragonfly import DragonflySet

            return DragonflySet(name, path)
        may_be_described = path.is_dir() or path.suffix == ".json" or is_manifest(path)
        if may_be_described and (described := _described(name, path)) is not None:
            return described
        if path.is_file():
            return self._stored(name, path, stored_at(path, self._identities, name))
        if self._purpose is Purpose.REPAIR:
            return _single_log()(name, path)
        return self._file(name, path, self._stack.enter_context(path.open("rb")))

    def _in_bucket(self, url: str) -> Source:
        from rdbtool.cluster.shard_sets import DESCRIPTION

        parent, name = store_holding(url)
        is_description = name in (DESCRIPTION, INDEX_NAME, SHARDS_NAME)
        if not is_description and parent.size(name):
            return self._stored(url, Path(url), StoredFile(parent, name, self._identities))
        store = parent if is_description else open_store(url)
        if source := _archive_in(store.locate(), Path(url), store) or _in_store(store.locate(), store):
            return source
        if not (names := store.list()):
            raise FileNotFoundError(errno.ENOENT, "there is no such object or prefix", url)
        hint = f"To read one object, name it, as in {store.locate(names[0])}."
        raise WrongFormat("there are no backups under this prefix, and no archive", path=url, hint=hint)

    def _stored(self, name: str, path: Path, stored: StoredFile) -> Source:
        if self._purpose is Purpose.REPAIR and not _can_be_opened(stored, self._on_progress):
            self._options.take("--identity")
            return _single_log()(name, path, stored=stored)
        return self._file(name, path, stored)

    def _file(self, name: str, path: Path, file: StoredFile | BinaryIO) -> Source:
        with ExitStack() as stack:
            opened = stack.enter_context(
                file.open(self._on_progress)
                if isinstance(file, StoredFile)
                else open_decrypted(file, name, self._identities, self._on_progress)
            )
            if opened.was_encrypted:
                self._options.take("--identity")
            if is_tar(opened.head):
                from rdbtool.sources.tars import unpacked

                return self._at(*self._stack.enter_context(unpacked(opened)))
            if isinstance(file, StoredFile):
                manifest = manifest_naming(path) if file.store.is_local else None
                return self._kind_of(opened, manifest)(name, path, stored=file)
            self._stack.enter_context(stack.pop_all())
            return self._kind_of(opened, None)(name, path, pipe=opened)

    def _kind_of(self, opened: Input, manifest: Path | None) -> type[FileSource]:
        head, tail, expects_log = opened.head, opened.tail(), self._purpose is not Purpose.DATASET
        if is_differential(head):
            from rdbtool.sources.backups import DifferentialFile

            return DifferentialFile
        if is_json_lines(head) and not expects_log:
            return JsonLinesFile
        if is_dragonfly(head) and not manifest:  # Its last bytes are padding, and can be anything.
            return DumpFile
        is_whole_dump = has_preamble(head) and tail[-9:-8] == b"\xff"
        if manifest or may_be_log(head, tail) or (expects_log and not is_whole_dump):
            return _single_log()
        return DumpFile


def stored_at(path: Path, identities: Sequence[Identity], shown_name: str) -> StoredFile:
    """A link to a backup, such as `latest`, has neither the parity nor the full backup beside it."""
    if path.is_symlink():
        from rdbtool.sources.backup_catalog import has_backups

        with suppress(OSError):
            if has_backups(LocalStore((target := path.resolve()).parent)):
                path = target
    return StoredFile(LocalStore(path.parent), path.name, identities, shown_name)


def _single_log() -> type[FileSource]:
    """The import is late, because reading a dump need not wait for the AOF modules."""
    from rdbtool.sources.logs import SingleLog

    return SingleLog


def _can_be_opened(stored: StoredFile, on_progress: OnProgress | None) -> bool:
    with suppress(Damaged), stored.open(on_progress):
        return True
    return False


def _in_store(name: str, store: Store) -> Source | None:
    from rdbtool.cluster.shard_sets import DESCRIPTION
    from rdbtool.sources.backup_catalog import has_backups
    from rdbtool.sources.backups import BackupDirectory, ClusterBackup

    if has_backups(store):
        return BackupDirectory(name, store)
    return None if store.size(DESCRIPTION) is None else ClusterBackup(name, store)


def _archive_in(name: str, path: Path, store: Store) -> Source | None:
    """This lists nothing, since an archive can have very many files."""
    is_cluster = store.size(SHARDS_NAME) is not None
    if not is_cluster and store.size(INDEX_NAME) is None:
        return None
    from rdbtool.sources.archives import ArchiveSource, ClusterArchive

    return (ClusterArchive if is_cluster else ArchiveSource)(name, path, store=store)


def _described(name: str, path: Path) -> Source | None:
    """Identifies a directory, or the file that describes one."""
    from rdbtool.cluster.shard_sets import set_at
    from rdbtool.sources.directories import DataDirectory
    from rdbtool.sources.logs import MultiPartLog

    if (directory := path if path.is_dir() else set_at(path)) and (
        source := _in_store(name, LocalStore(directory))
    ):
        return source
    if directory := archive_at(path) or cluster_archive_at(path):
        return _archive_in(name, path, LocalStore(directory))
    if path.is_dir():
        return DataDirectory(name, path)
    return MultiPartLog(name, path) if is_manifest(path) else None


def piped_input() -> BinaryIO:
    if sys.stdin.isatty():
        raise BadArgument("`-` means standard input, but nothing is piped in")
    return sys.stdin.buffer
