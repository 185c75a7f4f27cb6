"""Runs a server on its own Unix socket."""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rdbkit.client.addresses import Address, Tls
from rdbkit.client.connecting import connect
from rdbkit.client.connection import Connection, is_error
from rdbkit.errors import Error, Unreachable
from rdbkit.protocol.quoted_words import joined_words
from rdbkit.text import printable

_POLL_SECONDS = 0.002
_KEPT_LINES = 200
_LOG_PREFIX = re.compile(rb"^\d+:\w \d+ \w+ \d+ [\d:.]+ . ")
# Servers print these lines at every start.
_ROUTINE = re.compile(rb"WARNING|Server initialized|Running mode|monotonic clock")
_TELLING_LINES = 3
# A crash report gives its cause in such a line, and ends with general advice.
_CRASH = re.compile(rb"crashed by signal|==> .* is not true|Guru Meditation")


class DidNotStart(Error):
    pass


def server_command(binary: str | None) -> list[str]:
    """`rdbserver` always means the server of this installation, whatever is on the PATH."""
    if binary in (None, "rdbserver"):
        return [sys.executable, "-P", "-m", "server"]
    if (path := shutil.which(binary or "")) is None:
        raise FileNotFoundError(errno.ENOENT, "no such program is on the PATH, or it cannot be run", binary)
    return [os.path.abspath(path)]


class ScratchServer:
    def __init__(
        self, process: "subprocess.Popen[bytes]", socket: Path, on_line: Callable[[bytes], None] | None
    ) -> None:
        self._process, self.pid, self.socket, self.started = process, process.pid, socket, time.monotonic()
        self._is_killed, self._on_line = False, on_line
        self._crash: bytes | None = None
        self.lines = deque[bytes](maxlen=_KEPT_LINES)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        for line in self._process.stdout or ():
            self.lines.append(line)
            if self._crash is None and _CRASH.search(line):
                self._crash = line
            if self._on_line is not None:
                self._on_line(line)

    @property
    def has_ended(self) -> bool:
        """Kills the children of an ended server at once, before its process group ID can be reused."""
        if self._process.poll() is not None:
            self.kill()
        return self._is_killed

    def connect(self, timeout_seconds: float) -> Connection:
        return connect(Address("the scratch server", (str(self.socket),)), Tls(), timeout_seconds)

    def wait_until_loaded(self, timeout_seconds: float, pause: Callable[[float], None] = time.sleep) -> float:
        """Returns the seconds since the server was started."""
        while not self.has_ended:
            with suppress(Unreachable), closing(self.connect(timeout_seconds)) as connection:
                while is_error(reply := connection.call("DBSIZE")) and str(reply).startswith("LOADING"):
                    pause(_POLL_SECONDS)
                return time.monotonic() - self.started
            if time.monotonic() - self.started > timeout_seconds:
                raise DidNotStart(f"the server did not answer within {timeout_seconds:g} s")
            pause(_POLL_SECONDS)
        self.kill()
        said = (_LOG_PREFIX.sub(b"", line).strip() for line in ([self._crash] if self._crash else self.lines))
        telling = [printable(line) for line in said if line and not _ROUTINE.match(line)]
        raise DidNotStart(
            " / ".join(telling[-_TELLING_LINES:]) or f"the server ended with code {self._process.returncode}"
        )

    def kill(self) -> None:
        """Kills the server and its children. Once their output has ended, none of them can touch a file."""
        if not self._is_killed:
            self._is_killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            self._listener.join()


@contextmanager
def scratch_server(
    command: Sequence[str],
    data: Path,
    lines: Sequence[Sequence[str]],
    launch: Mapping[str, int | str] = {},
    on_line: Callable[[bytes], None] | None = None,
) -> Iterator[ScratchServer]:
    """`lines` are the server's directives, and `launch` has the options for launch.py.

    Another thread calls `on_line` with each line of the server's log, and is done when the block ends.
    """
    with TemporaryDirectory(prefix="rdbkit-") as name:
        socket, config = Path(name, "socket"), Path(name, "redis.conf")
        own = [["port", "0"], ["unixsocket", str(socket)], ["dir", str(data.absolute())]]
        config.write_bytes(b"".join(joined_words(map(os.fsencode, each)) + b"\n" for each in (*lines, *own)))
        with launched([*command, str(config)], launch, cwd=data) as process:
            server = ScratchServer(process, socket, on_line)
            try:
                yield server
            finally:
                server.kill()


def launched(
    command: Sequence[str], launch: Mapping[str, int | str], *, cwd: Path
) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [
            sys.executable,
            "-I",
            "-S",
            Path(__file__).with_name("launch.py"),
            json.dumps(dict(launch)),
            *command,
        ],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=cwd,
        pass_fds=[int(launch["channel"])] if "channel" in launch else [],
        start_new_session=True,
    )


def server_name(about: Mapping[str, str]) -> str | None:
    """`about` has the fields of the server's INFO."""
    names = {"rdbserver": "rdbserver", "valkey": "Valkey", "redis": "Redis"}
    return next(
        (f"{names[each]} {about[f'{each}_version']}" for each in names if f"{each}_version" in about), None
    )
