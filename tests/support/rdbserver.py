"""Starts rdbserver: as a process, or on a thread where a test needs to see its log of effects."""

import asyncio
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import uvloop

from rdbkit.io.locks import is_lock_file
from server.config.settings import read_settings
from server.net.listeners import listening
from server.net.server import Server as OurServer
from tests.support.forking import SERVER, started
from tests.support.servers import REDIS_7_4, Server

RDBSERVER = [sys.executable, "-m", "server"]
HUGE_WRITE = ("SETRANGE", "{3560}huge", 150 << 20, "x")


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)
    return result


def _flags(directory, settings):
    defaults = {
        "port": 0,
        "unixsocket": directory / "socket",
        "enable_debug_command": "yes",
        "dir": directory,
        "save": "",
    }
    chosen = (defaults | settings).items()
    return [word for name, value in chosen for word in (f"--{name.replace('_', '-')}", str(value))]


@contextmanager
def our_process(*arguments, program=RDBSERVER, **settings):
    """Gives what `running` does for a real server."""
    with tempfile.TemporaryDirectory(prefix="rdbkit-") as name:
        directory = Path(name)
        flags = _flags(directory, {"dir": directory, "logfile": directory / "log"} | settings)
        with started([*program, *arguments, *flags], SERVER, stderr=subprocess.DEVNULL) as process:
            server = Server(REDIS_7_4, directory, process)
            try:
                server.wait_until_loaded()
                yield server
            finally:
                server.connection.disconnect()
                process.kill()


@contextmanager
def short_of_memory(server):
    """Leaves the process room for its usual work, but not for HUGE_WRITE."""
    pid, unlimited = server.process.pid, resource.RLIM_INFINITY
    used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10
    resource.prlimit(pid, resource.RLIMIT_DATA, (used + (100 << 20), unlimited))
    yield
    resource.prlimit(pid, resource.RLIMIT_DATA, (unlimited, unlimited))


def info(server, name):
    return server("INFO").partition(f"\n{name}:".encode())[2].split()[0].decode()


def wait_for_children(server):
    fields = ("rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled")
    wait_for(lambda: all(f"{name}:0".encode() in text for text in [server("INFO")] for name in fields))


@contextmanager
def our_thread(**settings):
    """Runs the server in a thread.

    `inside` is the server object, and `effects` holds each command's effects.
    """
    with tempfile.TemporaryDirectory(prefix="rdbkit-") as name:
        chosen = read_settings(_flags(Path(name), {"loglevel": "nothing"} | settings))
        server, loop = Server(REDIS_7_4, Path(name), None), uvloop.new_event_loop()
        server.inside, server.effects = OurServer(chosen), []
        server.inside.engine.set_journal("test", server.effects.append)

        def serve():
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(server.inside.serve(sockets))

        with listening(chosen) as sockets:
            thread = threading.Thread(target=serve)
            thread.start()
            try:
                yield server
            finally:
                server.connection.disconnect()
                loop.call_soon_threadsafe(server.inside.stop, "The test ended")
                thread.join()


def files_in(directory):
    """Leaves out the lock files of a running server."""
    return [path for path in directory.iterdir() if not is_lock_file(path)]
