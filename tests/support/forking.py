"""Starts our programs from a warm interpreter (see warm.py). With COLD=1, each gets a new interpreter."""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import ClassVar

from tests.support.warm import HEADER_BYTES

# A server's fork holds only the server's modules, because the server reports and limits its own memory.
SERVER, TOOLS = ("rdbkit", "server"), ("rdbkit", "server", "rdbtool", "aoftool")
_SENDING = threading.Lock()


@cache
def _warm_interpreter(packages):
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.warm", str(theirs.fileno()), *packages],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            cwd=Path(__file__).parents[2],
            # `make sanitize` counts a kernel as tested only while this is set. Importing it must not count.
            env={name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"},
        )
    atexit.register(lambda: (Call.end_runners(), ours.close(), process.wait()))
    return ours


class Fork:
    """The part of `subprocess.Popen` that the tests use. Of the streams, only stdout can be a PIPE."""

    def __init__(self, command, channel, *, stdin=None, stdout=None, stderr=None, cwd=None, env=None):
        self.args, self.returncode, self.stdout = command, None, None
        request = {
            "arguments": command[1:],
            "directory": os.path.abspath(cwd or "."),
            "environment": dict(os.environ if env is None else env),
        }
        body = json.dumps(request).encode()
        with ExitStack() as theirs:
            self._reports, report = _pipe(theirs, buffering=0)
            if stdout == subprocess.PIPE:
                self.stdout, stdout = _pipe(theirs)
            null = theirs.enter_context(open(os.devnull, "r+b"))
            streams = [null if stdin is None else stdin, stdout, stderr]
            descriptors = [
                number if each is None else (null if each == subprocess.DEVNULL else each).fileno()
                for number, each in enumerate([*streams, report])
            ]
            with _SENDING:
                socket.send_fds(channel, [b"%*d" % (HEADER_BYTES, len(body))], descriptors)
                channel.sendall(body)
        self.pid = int(self._reports.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.stdout:
            self.stdout.close()
        with self._reports:
            self.wait()

    def _has_ended(self, timeout):
        if self.returncode is None:
            watcher = select.poll()
            watcher.register(self._reports, select.POLLIN)
            if watcher.poll(timeout and timeout * 1000):
                self.returncode = self._exit_code(self._reports.readline())
        return self.returncode is not None

    def _exit_code(self, report):
        return int(report)

    def poll(self):
        self._has_ended(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._has_ended(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            try:
                os.kill(self.pid, number)
            except ProcessLookupError:  # It has ended, and its exit code is on the way.
                self.wait()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Call(Fork):
    """A command of the tools, in a runner that takes the next command when this one has ended."""

    _idle_runners: ClassVar = []

    def __init__(self, command, **options):
        try:
            self._runner, self._channel = self._idle_runners.pop()
        except IndexError:
            self._channel, theirs = socket.socketpair()
            with theirs:
                script = "import sys; sys.modules['__main__'].be_a_runner()"
                self._runner = Fork([sys.executable, "-c", script], _warm_interpreter(TOOLS), stdin=theirs)
        super().__init__(command, self._channel, **options)

    def _exit_code(self, report):
        if report:
            self._idle_runners.append((self._runner, self._channel))
            return int(report)
        with self._channel, self._runner:
            return self._runner.wait()

    @classmethod
    def end_runners(cls):
        while cls._idle_runners:
            runner, channel = cls._idle_runners.pop()
            with runner:
                channel.close()


def _pipe(stack, buffering=-1):
    """Returns both ends. The stack closes the writing end."""
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb", buffering), stack.enter_context(os.fdopen(writing, "wb", 0))


def started(command, packages=TOOLS, **options):
    """Stands in for `subprocess.Popen`. Only `python -m ...` and `python -c ...` can be forked."""
    command = [*map(str, command)]
    if os.environ.get("COLD") or command[:2] not in ([sys.executable, "-m"], [sys.executable, "-c"]):
        return subprocess.Popen(command, **options)
    return Fork(command, _warm_interpreter(packages), **options)


def called(command, **options):
    """The same, for a command that the test neither signals nor watches as a process."""
    if os.environ.get("COLD") or command[1:3] not in (["-m", "rdbtool"], ["-m", "aoftool"]):
        return started(command, **options)
    return Call([*map(str, command)], **options)


def freeze(process):
    """Returns when every thread has stopped, which is some time after the signal is sent."""
    process.send_signal(signal.SIGSTOP)
    while not all(
        "State:\tT" in each.read_text() for each in Path(f"/proc/{process.pid}/task").glob("*/status")
    ):
        time.sleep(0.002)
