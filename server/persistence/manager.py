"""Chooses what to load at start-up, and when to save or rewrite. Only one child process runs at a time."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rdbkit.errors import Refused
from rdbkit.io.durable import remove_drafts
from rdbkit.io.locks import Claims
from rdbkit.text import counted
from server.config.settings import Settings
from server.core.engine import Engine
from server.persistence.append_only import AppendOnlyLog
from server.persistence.bookmarks import Bookmark
from server.persistence.child import Child
from server.persistence.dump_file import DumpFile
from server.persistence.jobs import FAILURES, Job
from server.persistence.recovery import load_dump
from server.process import log


class Persistence:
    """`on_change` is called after anything that can affect which writes are accepted or acknowledged.

    `locate` returns the data's position in a primary's stream, if that is known.
    """

    def __init__(
        self,
        engine: Engine,
        settings: Settings,
        on_change: Callable[[], None],
        locate: Callable[[], Bookmark | None],
    ) -> None:
        self._engine, self._settings, self._on_change = engine, settings, on_change
        self._claims = Claims(
            "another server, a repair or a restore is using these files",
            "Stop that process, or give this server its own `dir`.",
        )
        self._may_hold_unused_claims = False
        self.dump = DumpFile(engine, settings, self._claim, on_change, locate)
        self.aof = AppendOnlyLog(engine, settings, self._claim, on_change, locate)
        self.forks = self.fork_microseconds = self.loaded_keys = 0
        self.loaded_bookmark: Bookmark | None = None
        self._storing_new_data: Job | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self.dump.job.child or self.aof.job.child)

    @property
    def is_storing_new_data(self) -> bool:
        """This is true from `replace_data` until the first attempt to write the new data has ended."""
        return self._storing_new_data is not None and self._storing_new_data.is_pending

    def load(self) -> None:
        started, dump = time.monotonic(), self.dump
        self._engine.shared.now_ms = time.time_ns() // 1_000_000
        if dump.save_rules:
            self._claim(dump.path)
            remove_drafts(dump.path.parent, dump.path.name)
        self.loaded_bookmark = self.aof.load(dump.load) if self._settings.flag("appendonly") else dump.load()
        dump.saved_changes = self._engine.shared.changes
        self.loaded_keys = sum(len(db.keys) for db in self._engine.databases)
        seconds = time.monotonic() - started
        log.info("DB loaded from disk: %s in %.3f seconds", counted(self.loaded_keys, "key"), seconds)

    def configure(self) -> None:
        self._release_unused_claims()
        self.aof.configure()

    def report_delays(self, to: Callable[[str, float], None] | None) -> None:
        """`to` gets the name and the seconds of each step that kept clients waiting."""
        self.aof.note_delay = to
        self.aof.configure()

    def start_save(self) -> None:
        self._count_fork(self.dump.start_save())

    def start_rewrite(self) -> None:
        self._count_fork(self.aof.start_rewrite())

    def _count_fork(self, child: Child) -> None:
        self.forks, self.fork_microseconds = self.forks + 1, int(child.fork_seconds * 1e6)
        if self.aof.note_delay is not None:
            self.aof.note_delay("fork", child.fork_seconds)

    def tick(self) -> None:
        if self.aof.appender is not None:
            self.aof.appender.tick()
        if not self.is_storing_new_data:
            self._storing_new_data = None
        if self.is_busy:
            return
        if self._may_hold_unused_claims:
            self._release_unused_claims()
        with suppress(*FAILURES):  # The job has logged the failure, and counted it for its back-off.
            if self.aof.job.is_scheduled or self.aof.is_rewrite_due():
                self.start_rewrite()
            elif self.dump.job.is_scheduled or self.dump.is_due():
                self.start_save()

    def _claim(self, path: Path) -> None:
        self._claims.claim(path)
        self._may_hold_unused_claims = True

    def _release_unused_claims(self) -> None:
        """Resolving the paths takes system calls, so it happens only after a job or a change of settings."""
        used = [self.dump.path] if self.dump.save_rules or self.dump.job.child else []
        if self.aof.appender or self.aof.job.child:
            used.append(self.aof.claimed_path)
        self._claims.keep_only(used)
        self._may_hold_unused_claims = self.is_busy

    def reload(self, *, from_log: bool) -> None:
        """The current data stays if the files fail to load."""
        fresh = Engine(len(self._engine.databases))
        fresh.shared.now_ms, fresh.shared.expires = self._engine.shared.now_ms, not self._engine.is_replica
        if from_log:
            self.aof.load_into(fresh)
        else:
            load_dump(fresh, self.dump.path)
        self._engine.adopt(fresh)

    def replace_data(self, loaded: Engine) -> None:
        """If this raises, the old data stays. The files hold the old data until the next rewrite or save."""
        incremental = self.aof.directory.new_incremental() if self.aof.appender else None
        self.dump.job.cancel()
        self.aof.turn_off()
        self._engine.adopt(loaded)
        self._engine.shared.changes += 1 + sum(len(db.keys) for db in self._engine.databases)
        self.dump.job.is_scheduled = bool(self.dump.save_rules)
        self._storing_new_data = self.aof.job if incremental else self.dump.job
        if incremental:
            self.aof.begin(incremental)
            self._on_change()

    def prepare_to_stop(self, *, saves: bool) -> None:
        """Raises if stopping now would lose data."""
        self.dump.job.cancel()
        if self.aof.appender is not None:
            self.aof.appender.flush()
            if self.aof.appender.sync() and not self.aof.is_complete:
                raise Refused("the first rewrite of the AOF has not ended")
            if self.aof.appender.sync_error:
                raise Refused(f"the AOF could not be synced: {self.aof.appender.sync_error}")
        if saves:
            self.dump.save()

    def close(self) -> None:
        self.dump.job.cancel()
        self.aof.turn_off()
        self.aof.job.cancel()
        self._claims.release()
