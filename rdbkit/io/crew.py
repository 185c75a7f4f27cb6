"""Runs tasks on a few threads, of which the caller's is one."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue


class Task:
    def __init__(self, work: Callable[[], object]) -> None:
        self._work, self._running = work, threading.Lock()
        self._failure: Exception | None = None
        self._running.acquire()

    @property
    def is_done(self) -> bool:
        return not self._running.locked()

    def run(self) -> None:
        try:
            self._work()
        except Exception as error:
            self._failure = error
        finally:
            self._running.release()

    def wait(self) -> None:
        with self._running:
            if self._failure is not None:
                raise self._failure


class Crew:
    """A thread starts only when tasks are waiting. Where none can start, the caller does all the work."""

    def __init__(self, size: int) -> None:
        self._vacancies, self._threads = size - 1, list[threading.Thread]()
        self._waiting = SimpleQueue[Task | None]()

    def start(self, work: Callable[[], object]) -> Task:
        if self._vacancies and not (self._threads and self._waiting.empty()):
            self._hire()
        self._waiting.put(task := Task(work))
        return task

    def finish(self, task: Task) -> None:
        """Works on the waiting tasks until this one is done."""
        with suppress(Empty):
            while not task.is_done and (other := self._waiting.get_nowait()):
                other.run()
        task.wait()

    def close(self) -> None:
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads:
            thread.join()

    def _hire(self) -> None:
        thread = threading.Thread(target=self._serve, daemon=True)
        try:
            thread.start()
        except RuntimeError:
            self._vacancies = 0
        else:
            self._threads.append(thread)
            self._vacancies -= 1

    def _serve(self) -> None:
        while task := self._waiting.get():
            task.run()
