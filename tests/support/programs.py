"""Runs the installed programs as a user would."""

import json
import os
import selectors
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tests.support.forking import called

RDBTOOL = [sys.executable, "-m", "rdbtool"]
AOFTOOL = [sys.executable, "-m", "aoftool"]
_PATIENCE_SECONDS = 300


@dataclass
class Outcome:
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self):
        return self.stdout.decode()

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


def run(command, stdin=b"", **options):
    """Runs a command to its end. Its three streams are pipes, and `stdin` is what it can read."""
    with ExitStack() as stack:
        with ExitStack() as theirs:
            (given, feed), (out, out_end), (err, err_end) = (
                (os.fdopen(reading, "rb", 0), os.fdopen(writing, "wb", 0))
                for reading, writing in (os.pipe(), os.pipe(), os.pipe())
            )
            for ours, other in ((feed, given), (out, out_end), (err, err_end)):
                stack.enter_context(ours)
                theirs.enter_context(other)
            process = called(command, stdin=given, stdout=out_end, stderr=err_end, **options)
        stack.enter_context(process)
        stack.callback(process.kill)
        stdout, stderr = _exchange(feed, memoryview(stdin), out, err)
        return Outcome(process.wait(_PATIENCE_SECONDS), stdout, stderr.decode())


def _exchange(feed, unsent, *outputs):
    """Writes to one pipe while it reads the others to their ends, so that no full pipe blocks the program."""
    received, deadline = {pipe: [] for pipe in outputs}, time.monotonic() + _PATIENCE_SECONDS
    os.set_blocking(feed.fileno(), False)
    with selectors.PollSelector() as selector:
        selector.register(feed, selectors.EVENT_WRITE)
        for pipe in outputs:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            assert time.monotonic() < deadline, "the program never ended"
            for (pipe, *_), _ in selector.select(deadline - time.monotonic()):
                if pipe is feed:
                    try:
                        unsent = unsent[feed.write(unsent) or 0 :]
                    except BrokenPipeError:
                        unsent = b""
                else:
                    received[pipe].append(pipe.read(1 << 16))
                if not (unsent if pipe is feed else received[pipe][-1]):
                    selector.unregister(pipe)
                    pipe.close()
    return [b"".join(chunks) for chunks in received.values()]


def rdbtool(*arguments, stdin=b"", expect=0, program=RDBTOOL, cwd=None, **environment):
    """Checks the exit code, unless `expect` is None."""
    outcome = run([*program, *arguments], stdin, cwd=cwd, env=os.environ | environment)
    assert "Traceback" not in outcome.stderr, outcome.stderr
    assert expect in (None, outcome.code), outcome.stderr
    return outcome


def aoftool(*arguments, **options):
    return rdbtool(*arguments, program=AOFTOOL, **options)


def run_all(lines, directory):
    """Each line is the tool's name, the file for its standard input or None, and its arguments.

    Each runs in a new, empty working directory under `directory`, which is named by its number.
    """
    outcomes = []
    for number, (tool, piped, *arguments) in enumerate(lines):
        (cwd := directory / str(number)).mkdir()
        stdin = Path(piped).read_bytes() if piped else b""
        outcomes.append(run([sys.executable, "-m", tool, *arguments], stdin, cwd=cwd))
    return outcomes
