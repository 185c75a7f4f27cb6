"""Starts the real servers that `make servers` installs, each on a Unix socket in a directory of its own."""

import atexit
import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import SystemRandom

import pytest
import redis

from tests.support.wire import request

ROOT = Path(__file__).parents[2]

# These and their bus ports lie above the slots' numbers, and below the ports that the system gives out.
_PORTS = range(16385, 32768 - 10000)
_MOST_CLAIMS = 30
_claims = []


class RefusedToStart(Exception):
    """The server ended before it answered. The message is its log."""


@dataclass(frozen=True)
class Release:
    name: str

    def __str__(self):
        return self.name

    @property
    def family(self):
        return self.name.partition("-")[0]

    @property
    def version(self):
        return tuple(map(int, self.name.partition("-")[2].split(".")[:2]))

    @property
    def target(self):
        return self.name.rpartition(".")[0]

    @property
    def fixture(self):
        return ROOT / "fixtures" / f"{self.name}.rdb"

    def since(self, redis_version, *, valkey):
        """Says whether the release has a feature of that Redis version.

        `valkey` says whether Valkey 9 has it.
        """
        return valkey if self.family == "valkey" else self.version >= redis_version

    @property
    def has_functions(self):
        return self.since((7, 0), valkey=True)

    @property
    def has_field_ttls(self):
        return self.since((7, 4), valkey=True)

    @property
    def has_vector_sets(self):
        return self.since((8, 0), valkey=False)

    @property
    def has_idempotency(self):
        return self.since((8, 6), valkey=False)

    @property
    def has_arrays(self):
        return self.since((8, 8), valkey=False)

    has_nack = has_arrays

    def program(self, name):
        path = ROOT / ".servers" / self.name / "bin" / name
        if not path.exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {self.name}: run `make servers`")
        return path


RELEASES = [
    Release(name)
    for name in (
        *("redis-6.2.6", "redis-7.0.12", "redis-7.2.11", "redis-7.4.7", "redis-8.6.2", "redis-8.8.0"),
        *("valkey-9.0.3", "valkey-9.1.0"),
    )
]
REDIS_6_2, REDIS_7_0, REDIS_7_2, REDIS_7_4, REDIS_8_6, REDIS_8_8, VALKEY_9_0, VALKEY_9_1 = RELEASES


class Server:
    """Calling it sends one command, and returns the reply as the wire had it."""

    def __init__(self, release, directory, process):
        self.release, self.directory, self.process = release, directory, process
        self.socket = directory / "socket"
        self.connection = redis.UnixDomainSocketConnection(
            path=str(self.socket), protocol=2, socket_timeout=120
        )

    def __call__(self, *command):
        self.connection.send_command(*command)
        return self.connection.read_response()

    def pipeline(self, commands):
        """Returns their replies. A few hundred go at a time, so that neither side's buffers can fill."""
        replies = []
        for start in range(0, len(commands), 200):
            batch = commands[start : start + 200]
            self.connection.send_packed_command([b"".join(request(*each) for each in batch)])
            replies += (self.connection.read_response() for _ in batch)
        return replies

    def save(self):
        self("SAVE")
        return (self.directory / "dump.rdb").read_bytes()

    def role(self):
        """Sentinel closes the clients of a server whose role it changes."""
        with suppress(redis.ConnectionError):
            return self("ROLE")[0]
        return None

    def crash_and_recover(self):
        with suppress(redis.ConnectionError):
            self("DEBUG", "CRASH-AND-RECOVER")
        self.wait_until_loaded()

    def cli(self, *arguments):
        return [self.release.program("redis-cli"), "-s", self.socket, *arguments]

    def pipe(self, commands):
        done = subprocess.run(self.cli("--pipe"), input=commands, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def wait_until_loaded(self, question="DBSIZE"):
        deadline = time.monotonic() + 120
        while self.process.poll() is None:
            try:
                return self(question)
            except redis.AuthenticationError:
                return None
            except redis.ConnectionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.002)
        raise RefusedToStart((self.directory / "log").read_text(errors="replace"))


@contextmanager
def running(release, dump=None, *, log=None, modules=(), **settings):
    """`dump` is bytes or a path, which is never written to. Settings are directives, with `_` for `-`."""
    with tempfile.TemporaryDirectory(prefix="rdbkit-") as name:
        directory = Path(name)
        if isinstance(dump, bytes):
            (directory / "dump.rdb").write_bytes(dump)
        elif dump is not None:
            (directory / "dump.rdb").symlink_to(Path(dump).resolve())  # Saving replaces the link.
        if log is not None:
            (directory / "appendonly.aof").write_bytes(log)
        defaults = {"port": 0, "unixsocket": directory / "socket", "dir": directory, "save": ""}
        defaults |= {"sanitize_dump_payload": "yes", "crash_log_enabled": "no", "logfile": directory / "log"}
        # With `everysec`, a server holds writes back while the disk is busy, and its AOF lags behind.
        defaults["appendfsync"] = "no"
        if release.since((7, 0), valkey=True):
            defaults["enable_debug_command"] = "yes"
        command = [release.program("redis-server")]
        for directive, value in (defaults | settings).items():
            command += [
                f"--{directive.replace('_', '-')}",
                *map(str, value if isinstance(value, tuple) else [value]),
            ]
        command += (word for module in modules for word in ("--loadmodule", module))
        environment = {"LD_LIBRARY_PATH": str(modules[0].parent)} if modules else {}
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # Without our environment, a sanitizer that is preloaded into the tests stays out of the server.
        with subprocess.Popen(command, env=environment, process_group=0, **silent) as process:
            server = Server(release, directory, process)
            try:
                server.wait_until_loaded()
                yield server
            finally:
                server.connection.disconnect()
                with suppress(ProcessLookupError):  # This also ends any child that the server has forked.
                    os.killpg(process.pid, signal.SIGKILL)


def free_port():
    """Its bus port is free too. A UDP socket keeps other test processes off it, even during a restart."""
    while True:
        port, claim = SystemRandom().choice(_PORTS), socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            for each in (port, port + 10000):
                socket.create_server(("127.0.0.1", each)).close()
        except OSError:
            claim.close()
            continue
        atexit.register(claim.close)
        _claims.append(claim)
        if len(_claims) > _MOST_CLAIMS:
            _claims.pop(0).close()
        return port


def loads(release, dump, **settings):
    try:
        with running(release, dump, **settings):
            return True
    except RefusedToStart:
        return False
