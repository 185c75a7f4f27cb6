"""What is loaded at start-up, and when snapshots and rewrites happen. One child runs at a time."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rdbkit.aof.manifest import Part
from rdbkit.errors import Damaged, Error, Refused, Truncated
from rdbkit.io.durable import Draft, remove_drafts, sync_directory
from rdbkit.io.locks import Claims, log_claim
from rdbkit.text import counted
from server.config.settings import Settings
from server.core.engine import Engine
from server.dataset import snapshot
from server.persistence.appender import Appender
from server.persistence.bookmarker import Bookmarker
from server.persistence.bookmarks import Bookmark, bookmark_of_log
from server.persistence.child import Child
from server.persistence.directory import LogDirectory
from server.persistence.jobs import Job
from server.persistence.recovery import cut, load_dump, load_log

log = logging.getLogger("rdbserver")

FAILURES = (OSError, Error)


class Persistence:
    """`on_change` is called when what may be written or acknowledged may have changed.

    `locate` gives where the data is in a primary's stream, if that is known.
    """

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        on_change: Callable[[], None],
        locate: Callable[[], Bookmark | None],
    ) -> None:
        self._engine, self._settings, self._on_change, self._locate = engine, settings, on_change, locate
        self._claims = Claims(
            "another server is using it, or a repair or a restore",
            "Stop that, or give this server its own `dir`.",
        )
        self.directory = self._log_directory()
        self.appender: Appender | None = None
        self.saving, self.rewriting = Job(), Job()
        self.saved_at, self._saved_changes = time.time(), 0
        self.base_size = self._earlier_size = self.forks = self.fork_microseconds = 0
        self.loaded_keys = self.expired_at_load = 0
        self.loaded_bookmark: Bookmark | None = None
        self._incremental: Part | None = None
        self._storing_new_data: Job | None = None

    def _log_directory(self) -> LogDirectory:
        settings = self._settings
        return LogDirectory(
            Path(settings["dir"]).absolute(), settings["appenddirname"], settings["appendfilename"]
        )

    @property
    def dump_path(self) -> Path:
        return Path(self._settings["dir"], self._settings["dbfilename"]).absolute()

    @property
    def save_rules(self) -> list[tuple[int, int]]:
        numbers = [*map(int, self._settings["save"].split())]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    @property
    def unsaved_changes(self) -> int:
        return self._engine.shared.changes - self._saved_changes

    @property
    def is_busy(self) -> bool:
        return bool(self.saving.child or self.rewriting.child)

    @property
    def is_log_complete(self) -> bool:
        """Not between turning it on and the end of its first rewrite."""
        return self.appender is not None and self._incremental in self.directory.manifest.incrementals

    @property
    def is_storing_new_data(self) -> bool:
        """From `replace_data` until the first try to put that in the files has ended."""
        return self._storing_new_data is not None and self._storing_new_data.is_pending

    @property
    def log_size(self) -> int:
        return self._earlier_size + (self.appender.size if self.appender else 0)

    def is_synced(self, written: int) -> bool:
        """Whether a restart after a power failure would find that much of the log."""
        appender = self.appender
        return (
            appender is not None
            and self.is_log_complete
            and not appender.error
            and appender.synced >= written
        )

    def load(self) -> None:
        started = time.monotonic()
        self._engine.shared.now_ms = time.time_ns() // 1_000_000
        if self.save_rules:
            self._claims.claim(self.dump_path)
            remove_drafts(self.dump_path.parent, self.dump_path.name)
        if self._settings.flag("appendonly"):
            self._load_with_log()
        else:
            self._load_dump()
        self._saved_changes = self._engine.shared.changes
        self.loaded_keys = sum(len(db.keys) for db in self._engine.databases)
        log.info(
            "DB loaded from disk: %s in %.3f seconds",
            counted(self.loaded_keys, "key"),
            time.monotonic() - started,
        )

    def _load_dump(self) -> None:
        if self.dump_path.exists():
            self._engine.shared.expires = not self._engine.is_replica  # only its primary deletes its keys
            self.expired_at_load, self.loaded_bookmark = load_dump(self._engine, self.dump_path)
            self._engine.shared.expires = True

    def _load_with_log(self) -> None:
        directory = self.directory
        self._claim_log()
        if not (paths := directory.read()):
            self._load_dump()  # where Redis would start empty
            directory.prepare()
            self._rewrite_at_once(directory.new_incremental())
        else:
            self._load_log(paths)
            directory.prepare()
            if not directory.manifest.incrementals:
                directory.add(directory.new_incremental())
        self._open_log(directory.manifest.incrementals[-1])
        self._measure_log(is_rewritten=len(paths) < 2)

    def _claim_log(self) -> None:
        self._claims.claim(log_claim(self.directory.path, self.directory.name))

    def _load_log(self, paths: list[Path]) -> None:
        try:
            tail = load_log(self._engine, paths, self.directory.manifest)
            if tail is not None and not self._settings.flag("aof-load-truncated"):
                cause = f"it ends in {tail.kind}, and aof-load-truncated is no"
                raise Truncated(cause, path=str(tail.path), offset=tail.offset)
        except Damaged as error:
            whole = self.directory.path if len(paths) > 1 else paths[0]
            error.hint = f"Nothing was changed. To salvage the log: aoftool repair {whole} -o REPAIRED"
            raise
        if tail is not None:
            cut(tail)
        self.loaded_bookmark = bookmark_of_log(paths)

    def _open_log(self, incremental: Part) -> None:
        self._incremental = incremental
        bookmarker = Bookmarker(self.directory, lambda: self._locate() if self.is_log_complete else None)
        self.appender = Appender(self.directory.path / incremental.name, bookmarker, self._on_change)
        self._engine.set_journal("log", self.appender.pending.add)
        self.configure()

    def _measure_log(self, *, is_rewritten: bool) -> None:
        assert self.appender is not None
        total, base = self.directory.size, self.directory.manifest.base
        self._earlier_size = total - self.appender.size
        self.base_size = (
            total if is_rewritten or base is None else (self.directory.path / base.name).stat().st_size
        )

    def configure(self) -> None:
        self._release_unused_files()
        if (appender := self.appender) is not None:
            appender.policy, appender.seals = self._settings["appendfsync"], self._settings.flag("aof-seals")
            appender.pending.clock = (
                self._engine.shared if self._settings.flag("aof-timestamp-enabled") else None
            )

    def turn_log_on(self) -> None:
        """Its first rewrite is scheduled; what a log that is already there holds is kept until that ends."""
        self.directory = self._log_directory()
        self._claim_log()
        self.directory.read()
        self.directory.prepare()
        self._begin_log(self.directory.new_incremental())

    def _begin_log(self, incremental: Part) -> None:
        self.rewriting.cancel()
        self._open_log(incremental)
        self.rewriting.is_scheduled, self._earlier_size = True, 0

    def turn_log_off(self) -> None:
        if self.appender is not None:
            self.rewriting.cancel()
            self.appender.flush()
            self.appender.sync()
            self._on_change()
            self.appender.close()
            self.appender = None
            self._engine.set_journal("log", None)
            self._on_change()

    def save(self) -> None:
        self._claims.claim(self.dump_path)
        with closing(Draft(self.dump_path)) as draft:
            self._write_dump(draft.file)
            draft.sync()
            self._publish_dump(draft, self._engine.shared.changes)
        self.saving.runs, self.saving.failures = self.saving.runs + 1, 0
        self._on_change()

    def _write_dump(self, file: BinaryIO) -> None:
        bookmark = self._locate()
        snapshot.write_rdb(self._engine, file, self._settings["rdb-target"], bookmark.aux if bookmark else {})

    def _publish_dump(self, draft: Draft, changes: int) -> None:
        draft.publish(replace=True)
        sync_directory(draft.path.parent)
        self.saved_at, self._saved_changes = time.time(), changes
        log.info("DB saved on disk")

    def start_save(self) -> None:
        def begin() -> tuple[Draft, Callable[[], None]]:
            self._claims.claim(self.dump_path)
            draft = Draft(self.dump_path)
            return draft, partial(self._publish_dump, draft, self._engine.shared.changes)

        self._start(self.saving, "Background saving", begin, self._write_dump)

    def start_rewrite(self) -> None:
        def begin() -> tuple[Draft, Callable[[], None]]:
            incremental = self._rotate()
            base, draft = self._new_base()
            return draft, partial(self._commit_rewrite, base, draft, incremental)

        self._start(self.rewriting, "Background AOF rewrite", begin, self._write_base)

    def _start(
        self,
        job: Job,
        name: str,
        begin: Callable[[], tuple[Draft, Callable[[], None]]],
        write: Callable[[BinaryIO], None],
    ) -> None:
        def end(problem: object) -> None:
            try:
                if not problem:
                    publish()
            except FAILURES as error:
                problem = error
            log.log(
                logging.WARNING if problem else logging.INFO,
                "%s %s",
                name,
                f"failed: {problem}" if problem else "finished",
            )
            job.end(problem)
            self._on_change()

        job.is_scheduled, job.runs, draft = False, job.runs + 1, None
        try:
            draft, publish = begin()
            job.child = Child(draft, write, end)
        except FAILURES as error:
            if draft is not None:
                draft.close()
            end(error)
            raise
        self.forks, self.fork_microseconds = self.forks + 1, int(job.child.fork_seconds * 1e6)
        log.info("%s started by pid %d", name, job.child.pid)

    def _rotate(self) -> Part:
        """From here on, effects go to a file that will follow the new base."""
        directory, appender = self.directory, self.appender
        if appender is None:
            self._claim_log()
            directory.read()
            directory.prepare()
            return directory.new_incremental()
        appender.flush()
        if appender.write_error:
            raise Refused(f"the log cannot be written: {appender.write_error}")
        appender.sync()
        if appender.size or appender.has_failed_file or self._incremental is None:
            is_listed, incremental = self.is_log_complete, directory.new_incremental()
            if is_listed:
                directory.add(incremental)
            self._earlier_size += appender.size
            appender.switch(directory.path / incremental.name)
            self._incremental = incremental
        return self._incremental

    def complete_log(self) -> None:
        """Does its first rewrite at once, unless that is over. Until then a restart finds no later write."""
        if self.appender is not None and not self.is_log_complete:
            self.rewriting.cancel()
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
            snapshot.write_rdb(self._engine, file, settings["rdb-target"])
        else:
            seals, timestamp = settings.flag("aof-seals"), settings.flag("aof-timestamp-enabled")
            snapshot.write_text(self._engine, file, settings["rdb-target"], seals=seals, timestamp=timestamp)

    def _commit_rewrite(self, base: Part, draft: Draft, incremental: Part) -> None:
        self.directory.commit(base, draft, incremental)
        if self.appender is not None:
            self.appender.rewritten()
            self.appender.update_bookmark()
            self._measure_log(is_rewritten=True)

    def tick(self) -> None:
        if self.appender is not None:
            self.appender.tick()
        if not self.is_storing_new_data:
            self._storing_new_data = None
        self._release_unused_files()
        if self.is_busy:
            return
        try:
            if self.rewriting.is_scheduled or self._is_rewrite_due():
                self.start_rewrite()
            elif self.saving.is_scheduled or self._is_save_due():
                self.start_save()
        except FAILURES:
            return  # it is logged, and counted for the back-off

    def _release_unused_files(self) -> None:
        used = [self.dump_path] if self.save_rules or self.saving.child else []
        if self.appender or self.rewriting.child:
            used.append(log_claim(self.directory.path, self.directory.name))
        self._claims.keep_only(used)

    def _is_save_due(self) -> bool:
        now = time.time()
        return self.saving.may_save_again() and any(
            self.unsaved_changes >= changes and now - self.saved_at >= seconds
            for seconds, changes in self.save_rules
        )

    def _is_rewrite_due(self) -> bool:
        if self.appender is None or self.appender.write_error:
            return False
        is_urgent = bool(self.appender.sync_error) or not self.is_log_complete
        if not self.rewriting.may_rewrite_again(is_urgent=is_urgent):
            return False
        percentage, smallest = map(
            self._settings.number, ("auto-aof-rewrite-percentage", "auto-aof-rewrite-min-size")
        )
        growth = self.log_size * 100 // max(self.base_size, 1) - 100
        return is_urgent or (0 < percentage <= growth and self.log_size > smallest)

    def reload(self, *, from_log: bool) -> None:
        """The present data stays unless the files load."""
        fresh = Engine(len(self._engine.databases))
        fresh.shared.now_ms = self._engine.shared.now_ms
        if not from_log:
            load_dump(fresh, self.dump_path)
        elif self.appender is None or not self.is_log_complete or self.appender.error:
            raise Refused("there is no complete log to load")
        else:
            self.appender.flush()
            manifest = self.directory.manifest
            load_log(fresh, [self.directory.path / part.name for part in manifest.parts], manifest)
        self._engine.adopt(fresh)

    def replace_data(self, loaded: Engine) -> None:
        """If it raises, the old data stays. The files keep it until a rewrite or a save has the new."""
        incremental = self.directory.new_incremental() if self.appender else None
        self.saving.cancel()
        self.turn_log_off()
        self._engine.adopt(loaded)
        self._engine.shared.changes += 1 + sum(len(db.keys) for db in self._engine.databases)
        self.saving.is_scheduled = bool(self.save_rules)
        self._storing_new_data = self.rewriting if incremental else self.saving
        if incremental:
            self._begin_log(incremental)
            self._on_change()

    def prepare_to_stop(self, *, saves: bool) -> None:
        """Raises if stopping now would lose data."""
        self.saving.cancel()
        if self.appender is not None:
            self.appender.flush()
            if self.appender.sync() and not self.is_log_complete:
                raise Refused("the first rewrite of the log has not ended")
            if self.appender.sync_error:
                raise Refused(f"the log could not be synced: {self.appender.sync_error}")
        if saves:
            self.save()

    def close(self) -> None:
        self.saving.cancel()
        self.turn_log_off()
        self.rewriting.cancel()
        self._claims.release()
