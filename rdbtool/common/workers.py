"""Runs jobs side by side, each in a process of its own that does not outlive ours."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

from rdbkit.io.cores import limited_jobs
from rdbtool.common.machine import claim_process

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_MOST_AT_ONCE = 64
_START = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
from multiprocessing.connection import Connection
pipe = Connection(int(sys.argv[1]))
try:
    sys.path[:] = pipe.recv()
except EOFError:
    sys.exit(1)
from {__name__} import work_for
work_for(pipe)
"""


def in_processes(
    jobs: Sequence[Callable[[], Result]], meanwhile: Callable[[], None], *, forks: bool = False
) -> list[Result]:
    """The first failure of a job or of `meanwhile` ends all jobs, and is raised.

    With `forks`, a job starts with a copy of our memory and shares our open files.
    """
    results = dict[int, Result]()
    with ExitStack() as stack:
        waiting: dict[Connection, int] = {}
        unstarted = enumerate(jobs)
        while len(results) < len(jobs):
            for number, job in islice(unstarted, _MOST_AT_ONCE - len(waiting)):
                ours, theirs = multiprocessing.Pipe()
                stack.enter_context(ours)
                with theirs:
                    _fork(job, theirs, stack) if forks else _spawn(theirs, stack)
                if not forks:
                    ours.send(sys.path)
                    ours.send(job)
                waiting[ours] = number
            for pipe in cast(list[Connection], wait(waiting, _POLL_SECONDS)):
                results[waiting.pop(pipe)] = _outcome(pipe)
            meanwhile()
    return [results[number] for number in range(len(jobs))]


def _fork(job: Callable[[], object], pipe: Connection, stack: ExitStack) -> None:
    def work() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        _work(job, pipe, cast(multiprocessing.Process, multiprocessing.parent_process()).join)

    (process := multiprocessing.get_context("fork").Process(target=work)).start()
    stack.callback(process.join)
    stack.callback(process.kill)


def _spawn(pipe: Connection, stack: ExitStack) -> None:
    """multiprocessing would run the main script of a program that uses our API again, in each worker."""
    command = [sys.executable, "-P", "-c", _START, str(pipe.fileno())]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[pipe.fileno()])
    stack.callback(process.wait)
    stack.callback(process.kill)


def work_for(pipe: Connection) -> None:
    """Runs in a spawned process. After the job, nothing more arrives but the end of the pipe."""
    claim_process()
    with suppress(EOFError):
        _work(pipe.recv(), pipe, lambda: pipe.poll(None))


def _outcome(pipe: Connection) -> Any:
    try:
        result, failure = pipe.recv()
    except (EOFError, ConnectionResetError):
        raise ChildProcessError("a worker process was killed, perhaps for lack of memory") from None
    if failure is not None:
        raise failure
    return result


def _work(job: Callable[[], object], pipe: Connection, await_parent: Callable[[], object]) -> None:
    def end_with_parent() -> None:
        await_parent()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        with limited_jobs(1):  # The other cores have processes of their own.
            pipe.send((job(), None))
    except Exception as error:
        pipe.send((None, error))
