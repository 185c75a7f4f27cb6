"""Loads the AOF, turns it on and off, and rewrites it."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rdbkit.aof.manifest import Part
from rdbkit.errors import Damaged, Refused, Truncated
from rdbkit.io.durable import Draft
from rdbkit.io.locks import log_claim
from rdbkit.io.open_writers import is_being_written
from server.config.settings import Settings
from server.core.engine import Engine
from server.dataset import snapshot
from server.persistence.appender import Appender
from server.persistence.bookmarker import Bookmarker
from server.persistence.bookmarks import Bookmark, bookmark_of_log
from server.persistence.child import Child
from server.persistence.directory import LogDirectory
from server.persistence.jobs import Job
from server.persistence.recovery import cut, load_log


class AppendOnlyLog:
    """`appender` is None while the AOF is off."""

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        claim: Callable[[Path], None],
        on_change: Callable[[], None],
        locate: Callable[[], Bookmark | None],
    ) -> None:
        self._engine, self._settings = engine, settings
        self._claim, self._on_change, self._locate = claim, on_change, locate
        self.directory = self._log_directory()
        self.appender: Appender | None = None
        self.job = Job("Background AOF rewrite", on_change)
        self.note_delay: Callable[[str, float], None] | None = None
        self.base_size = self._earlier_size = 0
        self._incremental: Part | None = None

    @property
    def claimed_path(self) -> Path:
        return log_claim(self.directory.path, self.directory.name)

    def load(self, load_dump_instead: Callable[[], Bookmark | None]) -> Bookmark | None:
        """If there is no AOF, creates one from the dump. Redis would start empty in that case."""
        directory = self.directory
        paths = self._take_files()
        bookmark = self._load_files(paths) if paths else load_dump_instead()
        directory.prepare()
        if not paths:
            self._rewrite_at_once(directory.new_incremental())
        elif not directory.manifest.incrementals:
            directory.add(directory.new_incremental())
        self._open(directory.manifest.incrementals[-1])
        self._measure(is_rewritten=len(paths) < 2)
        return bookmark

    def _take_files(self) -> list[Path]:
        """Redis and Valkey take no lock, so only their open file shows that the AOF is theirs."""
        self._claim(self.claimed_path)
        paths = self.directory.read()
        if busy := next(filter(is_being_written, paths), None):
            hint = "Stop that server, or give this one its own `dir`."
            raise Refused("another server has the file open for writing", path=str(busy), hint=hint)
        return paths

    def load_into(self, engine: Engine) -> None:
        if self.appender is not None:
            self.appender.flush()
            is_whole = self.is_complete and not self.appender.error
        else:  # BGREWRITEAOF writes an AOF even while it is off.
            is_whole = not self.job.is_pending and bool(self.directory.read())
        if not (is_whole and (manifest := self.directory.manifest).parts):
            raise Refused("there is no complete log to load")
        load_log(engine, [self.directory.path / part.name for part in manifest.parts], manifest)

    def start_rewrite(self) -> Child:
        def begin() -> tuple[Draft, Callable[[], None]]:
            incremental = self._rotate()
            base, draft = self._new_base()
            return draft, partial(self._commit_rewrite, base, draft, incremental)

        return self.job.start(begin, self._write_base)

    def _log_directory(self) -> LogDirectory:
        settings = self._settings
        return LogDirectory(
            Path(settings["dir"]).absolute(), settings["appenddirname"], settings["appendfilename"]
        )

    @property
    def is_complete(self) -> bool:
        """The AOF lacks data from when it is turned on until its first rewrite has ended."""
        return self.appender is not None and self._incremental in self.directory.manifest.incrementals

    @property
    def size(self) -> int:
        return self._earlier_size + (self.appender.size if self.appender else 0)

    def is_synced(self, written: int) -> bool:
        """Returns whether the first `written` bytes would survive a power failure."""
        appender = self.appender
        return appender is not None and self.is_complete and not appender.error and appender.synced >= written

    def _load_files(self, paths: list[Path]) -> Bookmark | None:
        try:
            tail = load_log(self._engine, paths, self.directory.manifest)
            if tail is not None and not self._settings.flag("aof-load-truncated"):
                cause = f"the file ends in {tail.kind}, and aof-load-truncated is no"
                raise Truncated(cause, path=str(tail.path), offset=tail.offset)
        except Damaged as error:
            whole = self.directory.path if len(paths) > 1 else paths[0]
            error.hint = f"Nothing was changed. To salvage the AOF: aoftool repair {whole} -o REPAIRED"
            raise
        if tail is not None:
            cut(tail)
        return bookmark_of_log(paths)

    def _open(self, incremental: Part) -> None:
        self._incremental = incremental
        bookmarker = Bookmarker(self.directory, lambda: self._locate() if self.is_complete else None)
        self.appender = Appender(self.directory.path / incremental.name, bookmarker, self._on_change)
        self._engine.set_journal("log", self.appender.pending.add)
        self.configure()

    def _measure(self, *, is_rewritten: bool) -> None:
        assert self.appender is not None
        total, base = self.directory.size, self.directory.manifest.base
        self._earlier_size = total - self.appender.size
        self.base_size = (
            total if is_rewritten or base is None else (self.directory.path / base.name).stat().st_size
        )

    def configure(self) -> None:
        if (appender := self.appender) is not None:
            appender.policy, appender.seals = self._settings["appendfsync"], self._settings.flag("aof-seals")
            appender.note_delay = self.note_delay
            appender.pending.clock = (
                self._engine.shared if self._settings.flag("aof-timestamp-enabled") else None
            )

    def turn_on(self) -> None:
        """Schedules the first rewrite. An existing AOF is kept until that rewrite ends."""
        self.directory = self._log_directory()
        self._take_files()
        self.directory.prepare()
        self.begin(self.directory.new_incremental())

    def begin(self, incremental: Part) -> None:
        self.job.cancel()
        self._open(incremental)
        self.job.is_scheduled, self._earlier_size = True, 0

    def turn_off(self) -> None:
        if self.appender is not None:
            self.job.cancel()
            self.appender.flush()
            self.appender.sync()
            self._on_change()
            self.appender.close()
            self.appender = None
            self._engine.set_journal("log", None)
            self._on_change()

    def _rotate(self) -> Part:
        """From here on, effects go to a file that will follow the new base."""
        directory, appender = self.directory, self.appender
        if appender is None:
            self._take_files()
            directory.prepare()
            return directory.new_incremental()
        appender.flush()
        if appender.write_error:
            raise Refused(f"the AOF cannot be written: {appender.write_error}")
        appender.sync()
        if appender.size or appender.has_failed_file or self._incremental is None:
            is_listed, incremental = self.is_complete, directory.new_incremental()
            if is_listed:
                directory.add(incremental)
            self._earlier_size += appender.size
            appender.switch(directory.path / incremental.name)
            self._incremental = incremental
        return self._incremental

    def complete(self) -> None:
        """Does the first rewrite now, unless it is done. Until then, a restart would lose new writes."""
        if self.appender is not None and not self.is_complete:
            self.job.cancel()
            self._rewrite_at_once(self._rotate())
            self._on_change()

    def _rewrite_at_once(self, incremental: Part) -> None:
        base, draft = self._new_base()
        with closing(draft):
            self._write_base(draft.file)
            draft.sync()
            self._commit_rewrite(base, draft, incremental)

    def _new_base(self) -> tuple[Part, Draft]:
        return self.directory.new_base("rdb" if self._settings.flag("aof-use-rdb-preamble") else "aof")

    def _write_base(self, file: BinaryIO) -> None:
        settings = self._settings
        if settings.flag("aof-use-rdb-preamble"):
            snapshot.write_rdb(self._engine, file, settings.target)
        else:
            seals, timestamp = settings.flag("aof-seals"), settings.flag("aof-timestamp-enabled")
            snapshot.write_text(self._engine, file, settings.target, seals=seals, timestamp=timestamp)

    def _commit_rewrite(self, base: Part, draft: Draft, incremental: Part) -> None:
        self.directory.commit(base, draft, incremental)
        if self.appender is not None:
            self.appender.rewritten()
            self.appender.update_bookmark()
            self._measure(is_rewritten=True)

    def is_rewrite_due(self) -> bool:
        if self.appender is None or self.appender.write_error:
            return False
        is_urgent = bool(self.appender.sync_error) or not self.is_complete
        if not self.job.may_rewrite_again(is_urgent=is_urgent):
            return False
        percentage, smallest = map(
            self._settings.number, ("auto-aof-rewrite-percentage", "auto-aof-rewrite-min-size")
        )
        growth = self.size * 100 // max(self.base_size, 1) - 100
        return is_urgent or (0 < percentage <= growth and self.size > smallest)
