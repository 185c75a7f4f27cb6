"""Runs jobs side by side, each in a process of its own that does not outlive ours."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_MOST_AT_ONCE = 64


def in_processes(
    jobs: Sequence[Callable[[], Result]], meanwhile: Callable[[], None], *, forks: bool = False
) -> list[Result]:
    """The first failure of a job or of `meanwhile` ends all jobs, and is raised.

    With `forks`, a job starts with a copy of our memory and shares our open files.
    """
    context = multiprocessing.get_context("fork") if forks else multiprocessing.get_context("spawn")
    results = dict[int, Result]()
    with ExitStack() as stack:
        waiting: dict[Connection, int] = {}
        unstarted = enumerate(jobs)
        while len(results) < len(jobs):
            for number, job in islice(unstarted, _MOST_AT_ONCE - len(waiting)):
                ours, theirs = context.Pipe()
                process = context.Process(target=_work, args=(job, theirs))
                with theirs:
                    process.start()
                stack.enter_context(ours)
                stack.callback(process.join)
                stack.callback(process.kill)
                waiting[ours] = number
            for pipe in cast(list[Connection], wait(waiting, _POLL_SECONDS)):
                results[waiting.pop(pipe)] = _outcome(pipe)
            meanwhile()
    return [results[number] for number in range(len(jobs))]


def _outcome(pipe: Connection) -> Any:
    try:
        result, failure = pipe.recv()
    except EOFError:
        raise ChildProcessError("a worker process was killed, perhaps for lack of memory") from None
    if failure is not None:
        raise failure
    return result


def _work(job: Callable[[], object], pipe: Connection) -> None:
    def end_with_parent() -> None:
        cast(multiprocessing.Process, multiprocessing.parent_process()).join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        pipe.send((job(), None))
    except Exception as error:
        pipe.send((None, error))
