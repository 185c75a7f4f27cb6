"""Tracks background saves and rewrites, and decides when to retry one that failed."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from rdbkit.errors import Error
from rdbkit.io.durable import Draft
from server.persistence.child import Child
from server.process import log

FAILURES = (OSError, Error)

_RETRY_SECONDS = 5
_FREE_RETRIES = 3
_LONGEST_BACK_OFF_SECONDS = 3600


@dataclass
class Job:
    name: str
    on_end: Callable[[], None]
    child: Child | None = None
    is_scheduled: bool = False
    runs: int = 0
    failures: int = 0  # This counts consecutive failures.
    ended_at: float = 0
    seconds: int = -1
    copied_bytes: int = 0

    @property
    def is_pending(self) -> bool:
        return self.is_scheduled or self.child is not None

    def start(
        self, begin: Callable[[], tuple[Draft, Callable[[], None]]], write: Callable[[BinaryIO], None]
    ) -> Child:
        """`begin` returns the file that the child will write, and a function that publishes it."""

        def finish(problem: object) -> None:
            try:
                if not problem:
                    publish()
            except FAILURES as error:
                problem = error
            self._end(problem)

        self.is_scheduled, self.runs, draft = False, self.runs + 1, None
        try:
            draft, publish = begin()
            self.child = Child(draft, write, finish)
        except FAILURES as error:
            if draft is not None:
                draft.close()
            self._end(error)
            raise
        log.info("%s started by pid %d", self.name, self.child.pid)
        return self.child

    def _end(self, problem: object) -> None:
        if problem:
            log.warning("%s failed: %s", self.name, problem)
        else:
            log.info("%s finished", self.name)
        self.ended_at, self.failures = time.time(), self.failures + 1 if problem else 0
        if self.child is not None:
            self.seconds = int(self.ended_at - self.child.started_at)
            self.copied_bytes = self.child.copied_bytes
        self.child = None
        self.on_end()

    def cancel(self) -> None:
        if self.child is not None:
            self.child.kill()
        self.child, self.is_scheduled = None, False

    def may_save_again(self) -> bool:
        return not self.failures or time.time() - self.ended_at >= _RETRY_SECONDS

    def may_rewrite_again(self, *, is_urgent: bool) -> bool:
        failures = self.failures - _FREE_RETRIES
        back_off = 0 if failures < 0 else _RETRY_SECONDS if is_urgent else 60 << min(failures, 6)
        return time.time() - self.ended_at >= min(back_off, _LONGEST_BACK_OFF_SECONDS)
