"""Loads and saves the RDB file."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rdbkit.io.durable import Draft, sync_directory
from server.config.settings import Settings
from server.core.engine import Engine
from server.dataset import snapshot
from server.persistence.bookmarks import Bookmark
from server.persistence.child import Child
from server.persistence.jobs import Job
from server.persistence.recovery import load_dump
from server.process import log


class DumpFile:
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
        self.job = Job("Background saving", on_change)
        self.saved_at, self.saved_changes, self.expired_at_load = time.time(), 0, 0

    @property
    def path(self) -> Path:
        return Path(self._settings["dir"], self._settings["dbfilename"]).absolute()

    @property
    def save_rules(self) -> list[tuple[int, int]]:
        numbers = [*map(int, self._settings["save"].split())]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    @property
    def unsaved_changes(self) -> int:
        return self._engine.shared.changes - self.saved_changes

    def save(self) -> None:
        self._claim(self.path)
        with closing(Draft(self.path)) as draft:
            self._write(draft.file)
            draft.sync()
            self._publish(draft, self._engine.shared.changes)
        self.job.runs, self.job.failures = self.job.runs + 1, 0
        self._on_change()

    def _write(self, file: BinaryIO) -> None:
        bookmark = self._locate()
        snapshot.write_rdb(self._engine, file, self._settings.target, bookmark.aux if bookmark else {})

    def _publish(self, draft: Draft, changes: int) -> None:
        draft.publish(replace=True)
        sync_directory(draft.path.parent)
        self.saved_at, self.saved_changes = time.time(), changes
        log.info("DB saved on disk")

    def is_due(self) -> bool:
        now = time.time()
        return self.job.may_save_again() and any(
            self.unsaved_changes >= changes and now - self.saved_at >= seconds
            for seconds, changes in self.save_rules
        )

    def start_save(self) -> Child:
        def begin() -> tuple[Draft, Callable[[], None]]:
            self._claim(self.path)
            draft = Draft(self.path)
            return draft, partial(self._publish, draft, self._engine.shared.changes)

        return self.job.start(begin, self._write)

    def load(self) -> Bookmark | None:
        if not self.path.exists():
            return None
        # Only its primary deletes a replica's keys.
        self._engine.shared.expires = not self._engine.is_replica
        self.expired_at_load, bookmark = load_dump(self._engine, self.path)
        self._engine.shared.expires = True
        return bookmark
