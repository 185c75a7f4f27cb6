"""Runs `aoftool follow`, and waits for its archive to catch up."""

import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress

from rdbkit.aof.opening import open_log
from rdbkit.errors import OutOfRange
from rdbtool.logs.datasets import replayed
from tests.support.forking import started
from tests.support.programs import AOFTOOL
from tests.support.rdbserver import info, wait_for


def now_ms():
    return time.time_ns() // 1_000_000


def segments_of(archive):
    with suppress(FileNotFoundError):
        return json.loads((archive / "archive.json").read_bytes())["segments"]
    return []


def _progress(archive):
    """Returns the offset and the moment that the archive has reached, or two Nones while it is late."""
    for last in segments_of(archive)[-1:]:
        if last["last_ms"] is None and not last["is_late"]:
            if (pieces := archive / f"{last['number']:010}.pieces").exists():
                endings = re.findall(rb"PIECE(?: \d+){4} (\d+) \d+ \d+ (\d+) ", pieces.read_bytes())
                return tuple(map(int, [(last["first_ms"], last["offset"]), *endings][-1]))[::-1]
            with suppress(FileNotFoundError), (archive / f"{last['number']:010}.aof").open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - 200, 0))
                endings = re.findall(rb"#OFFSET:(\d+)\r\n#SEAL:\d+:(\d+):.*\n", file.read())
                return tuple(map(int, [(last["offset"], last["first_ms"]), *endings][-1]))
    return None, None


def reached_offset(archive):
    """Returns None unless the follower is recording writes as they happen."""
    return _progress(archive)[0]


class Follower:
    def __init__(self, process, archive, errors):
        self.process, self.archive, self._errors = process, archive, errors
        self._earlier = len(segments_of(archive)) and segments_of(archive)[-1]["number"]

    @property
    def messages(self):
        # The follower shares this file's position, so a seek would make it write over its earlier messages.
        descriptor = self._errors.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode()

    def catch_up(self, server):
        """Returns a moment at which the archive has exactly what the server has now."""

        def has_all():
            assert self.process.poll() is None, self.messages
            is_own = any(each["number"] > self._earlier for each in segments_of(self.archive)[-1:])
            return is_own and reached_offset(self.archive) == int(info(server, "master_repl_offset"))

        wait_for(has_all)
        moment = now_ms() + 1
        wait_for(lambda: now_ms() > moment)
        return moment

    def settle(self, server):
        """Like `catch_up`, but it waits until the archive covers the moment, so that no gap can claim it."""
        moment = self.catch_up(server)
        wait_for(lambda: (_progress(self.archive)[1] or 0) >= moment)
        return moment

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.messages
        return self.process.stdout.read()


@contextmanager
def following(url, archive, *flags, program=AOFTOOL, **environment):
    command = [*program, "follow", url, archive, *flags]
    with (
        tempfile.TemporaryFile() as errors,
        started(command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | environment) as process,
    ):
        try:
            yield (follower := Follower(process, archive, errors))
            assert "Traceback" not in follower.messages
        finally:
            process.kill()


def recovered(archive, moment):
    """Its strings at that moment, or None if it refuses. It is quicker than running a command."""
    with suppress(OutOfRange), open_log(archive) as log, replayed(log, moment) as reader:
        return {each.key.decode(): each.value.decode() for batch in reader.batches() for each in batch}
    return None


def gauges_in(path, name=None):
    """Returns the figures in a file of metrics, by their names without the first two words."""
    text = path.read_text() if path.exists() else ""
    found = re.findall(r'(?m)^rdbkit_[a-z]+_(\w+){name="(.*)"} (\S+)$', text)
    return {gauge: float(value) for gauge, owner, value in found if name is None or owner == str(name)}


def pass_ms(duration):
    """Where the passing of time is itself what is tested. Returns the moment after it."""
    end = now_ms() + duration
    wait_for(lambda: now_ms() >= end)
    return now_ms()
