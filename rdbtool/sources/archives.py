"""Reads the archives of `aoftool follow` as sources, from a directory or from a bucket."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NoReturn, TypeVar

from rdbkit.aof.archive.clusters import read_roster, shard_stores
from rdbkit.aof.archive.index import read_index, unlisted_history
from rdbkit.aof.archive.reading import COPY_LAG_SECONDS, Archive, BaseFile, open_archive
from rdbkit.aof.locate import INDEX_NAME
from rdbkit.aof.log import Log, single_file
from rdbkit.errors import BadArgument, OutOfRange
from rdbkit.io.encryption import Identity
from rdbkit.io.stores import LocalStore, Store
from rdbkit.rdb.read.reader import Reader
from rdbkit.text import counted
from rdbtool.common.endpoints import option
from rdbtool.common.notices import inform, notify
from rdbtool.common.units import SECOND, iso_text, moment_text, now_ms
from rdbtool.sources.base import ShardedSource
from rdbtool.sources.logs import JoinedShards, LogSource

if TYPE_CHECKING:
    from rdbtool.cluster.archives import Joined

Opened = TypeVar("Opened")

_LISTING_SECONDS = 30
_CONFIRMATION_SECONDS = 3
_POLL_SECONDS, _COPY_POLL_SECONDS = 0.1, 1
_LONGEST_LEAD_MS = 30 * SECOND


@dataclass(frozen=True)
class _StoredArchive(LogSource):
    store: Store = field(kw_only=True)
    identities: Sequence[Identity] = option("--identity", default=())
    since_ms: int | None = option("--since")

    def flags(self) -> dict[str, str]:
        flags = super().flags()
        return (
            flags if self._is_encrypted() else {flag: flags[flag] for flag in flags if flag != "--identity"}
        )

    def _is_encrypted(self) -> bool:
        return bool(read_index(self.store, is_newest=False).recipients)

    @contextmanager
    def _opened(self, store: Store, name: str) -> Iterator[Archive]:
        with open_archive(store, self.vocabulary, self.on_progress, self.identities) as archive:
            archive.name, archive.on_progress = name, self.on_progress
            if isinstance(store, LocalStore) and not archive.layout.is_copy:
                _warn_of_unlisted(store, archive)
            yield archive


def _warn_of_unlisted(store: LocalStore, archive: Archive) -> None:
    """A follower lists a new segment a moment after it has begun it, so only older files count."""
    with suppress(FileNotFoundError):
        names = unlisted_history(store, [archive.whole.parts[-1].segment])
        written = [(store.directory / name).stat().st_mtime for name in names]
        if names and time.time() - max(written) > _LISTING_SECONDS:
            notify(
                f"{store.locate(INDEX_NAME)} does not list {names[0]} and later files, so what is read may "
                "lack the newest writes. Put a newer index back if you can."
            )


@contextmanager
def _awaiting(
    opening: Callable[[], AbstractContextManager[Opened]],
    archives_in: Callable[[Opened], Iterable[Archive]],
    moment_ms: int | None,
) -> Iterator[Opened]:
    """A follower confirms a quiet moment a second later, so this waits for a time as recent as `now`."""
    started = time.monotonic()
    while True:
        with opening() as opened:
            awaited = archives_in(opened) if moment_ms is not None and moment_ms <= now_ms() + 1 else ()
            behind = [
                each for each in awaited if each.is_followed and each.may_lack_writes_by(moment_ms or 0)
            ]
            is_copy = any(each.layout.is_copy for each in behind)
            if not behind or time.monotonic() - started > (
                COPY_LAG_SECONDS if is_copy else _CONFIRMATION_SECONDS
            ):
                yield opened
                return
        time.sleep(_COPY_POLL_SECONDS if is_copy else _POLL_SECONDS)


@dataclass(frozen=True)
class ArchiveSource(_StoredArchive):
    kind = "an archive"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        from rdbtool.logs.datasets import replayed

        with self.open_log() as log:
            if self.as_of_ms is None and log.spans:
                inform(f"Using the archive's end. The last time in it is {moment_text(log.spans[-1][1])}.")
            with replayed(log, self.as_of_ms, self.settings) as reader:
                yield reader

    @contextmanager
    def open_log(self) -> Iterator[Log]:
        opening = partial(self._opened, self.store, self.name)
        with _awaiting(opening, lambda each: [each], self.as_of_ms) as archive:
            _warn_of_a_start_without_data(archive, self.as_of_ms)
            yield archive


@dataclass(frozen=True)
class ClusterArchive(_StoredArchive, ShardedSource):
    kind = "a cluster's archive"

    @contextmanager
    def open(self) -> Iterator[Reader]:
        with self._joined() as (_, dataset):
            yield dataset.reader

    def open_log(self) -> NoReturn:
        example = next(iter(shard_stores(self.store)), "shard-001")
        hint = f"Each has an archive of its own, such as {self.store.locate(example)}. Name that one."
        raise BadArgument(
            "this is a cluster's archive, and this job takes one shard", path=self.name, hint=hint
        )

    @contextmanager
    def open_joined(self) -> Iterator[JoinedShards]:
        with (
            self._joined() as (moment_ms, dataset),
            single_file(dataset.reader.source, self.vocabulary) as single,
        ):
            log = JoinedShards(single.parts, self.name)
            log.uncarried = dataset.reader.facts.uncarried
            log.moment_ms, log.command_count, log.on_progress = moment_ms, dataset.commands, self.on_progress
            yield log

    def open_shards(self, moment_ms: int | None = None) -> AbstractContextManager[dict[str, Archive]]:
        return _awaiting(self._shards, dict.values, moment_ms and moment_ms + 1)

    def _is_encrypted(self) -> bool:
        return read_roster(self.store).is_encrypted

    @contextmanager
    def _shards(self) -> Iterator[dict[str, Archive]]:
        with ExitStack() as stack:
            archives = {}
            for folder, store in shard_stores(self.store).items():
                with suppress(OutOfRange):  # It is empty so far.
                    if store.size(INDEX_NAME) is not None:
                        archives[folder] = stack.enter_context(
                            self._opened(store, f"{self.name.rstrip('/')}/{folder}")
                        )
            if not archives:
                hint = "`aoftool follow` has yet to receive a snapshot, or the shards' folders are missing."
                raise OutOfRange("the archive is empty", path=self.name, hint=hint)
            yield archives

    @contextmanager
    def _joined(self) -> Iterator[tuple[int, "Joined"]]:
        from rdbtool.cluster.archives import joined
        from rdbtool.cluster.moments import latest_shards, shards_as_of

        with self.open_shards(self.as_of_ms or self.clock_ms) as archives:
            if (moment_ms := self.as_of_ms) is not None:
                shards = shards_as_of(archives, moment_ms, self.name)
            else:
                moment_ms, shards = latest_shards(archives, self.name)
                _refuse_old_end(archives.values(), moment_ms, self.name)
                inform(f"Using {moment_text(moment_ms)}, the last moment that all shards reach.")
            for shard in shards:
                _warn_of_a_start_without_data(shard.archive, moment_ms)
            with joined(shards, moment_ms, self.settings, self.name, self.on_progress) as dataset:
                yield moment_ms, dataset


def _refuse_old_end(archives: Iterable[Archive], moment_ms: int, name: str) -> None:
    """Nobody who asks for the end expects to lose the later writes of the shards that went on."""
    if (newest_ms := max(last for each in archives for _, last in each.spans)) - moment_ms > _LONGEST_LEAD_MS:
        cause = f"some shards reach {moment_text(newest_ms)}, but all of them only {moment_text(moment_ms)}"
        hint = f"Ask for {iso_text(moment_ms)}, or read each shard's folder to its own end."
        raise OutOfRange(cause, path=name, hint=hint)


def _warn_of_a_start_without_data(archive: Archive, moment_ms: int | None) -> None:
    """A server that restarts empty sends an empty base, and the archive's end then has none of the data."""
    parts = archive.parts[: archive.part_at(moment_ms) + 1]
    bases = [each for each in parts if isinstance(each, BaseFile)]
    for old, new in reversed([*pairwise(bases)]):
        between = (each.segment for each in parts[parts.index(old) : parts.index(new)])
        is_smaller = 2 * new.keys < old.keys or (not new.keys and any(each.writes for each in between))
        if new.segment.starts_anew and is_smaller:
            last_ms = max((last for _, last in archive.spans if last < new.created_at_ms), default=0)
            notify(
                f"In {archive.name}, the server had only {counted(new.keys, 'key')} after the gap that ends "
                f"at {moment_text(new.created_at_ms)}, as after a restart without its data. The last moment "
                f"before that gap is {iso_text(last_ms)}."
            )
            return
