import os
import signal
import socket
import stat
import subprocess
import sys

import pytest
import redis

from tests.support.oracle import as_map
from tests.support.rdbserver import RDBSERVER, our_process, wait_for
from tests.support.servers import RELEASES, ROOT, free_port
from tests.support.wire import Wire

# Debian's redis.conf differs from the stock one in these lines.
DEBIAN = "daemonize yes\npidfile {0}/redis-server.pid\nlogfile {0}/redis-server.log\ndir {0}\n"


def start(*arguments, **options):
    return subprocess.run(
        [*RDBSERVER, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options
    )


def stock_file(release):
    return release.program("redis-server").parents[1] / "etc" / "redis.conf"


@pytest.mark.parametrize("release", [release for release in RELEASES if release.family == "redis"], ids=str)
def test_a_stock_file_starts_the_server(release, tmp_path):
    with our_process(stock_file(release), pidfile=tmp_path / "pid") as server:
        assert (tmp_path / "pid").read_text() == f"{server.process.pid}\n"
        assert as_map(server("CONFIG", "GET", "hash-max-listpack-value")) == {
            b"hash-max-listpack-value": b"64"
        }


def test_a_daemon(tmp_path, saved):
    port = free_port()
    config = saved(stock_file(RELEASES[1]).read_bytes() + DEBIAN.format(tmp_path).encode(), "redis.conf")
    assert start(config, "--port", port).returncode == 0
    pid_file = tmp_path / "redis-server.pid"
    pid = int(pid_file.read_text())
    try:
        with Wire(("127.0.0.1", port)) as client:
            assert f"process_id:{pid}\r\n".encode() in client("INFO")
        second = start(config, "--port", port)
        assert (second.returncode, second.stderr) == (
            5,
            f"error: 127.0.0.1 port {port}: Address already in use\n",
        )
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not pid_file.exists())
    assert "* Ready to accept connections" in (tmp_path / "redis-server.log").read_text()


def test_under_systemd(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        with our_process(
            supervised="auto", daemonize="yes", unixsocketperm=770, loglevel="warning"
        ) as server:
            assert systemd.recv(100) == b"READY=1\n"
            assert stat.S_IMODE(server.socket.stat().st_mode) == 0o770
            with pytest.raises(redis.ConnectionError):
                server("SHUTDOWN")
            assert (systemd.recv(100), server.process.wait(), server.socket.exists()) == (
                b"STOPPING=1\n",
                0,
                False,
            )
            assert "Ready" not in (server.directory / "log").read_text()


def test_the_defaults_are_safe():
    with our_process(enable_debug_command="no") as server:
        assert server("CONFIG", "GET", "bind", "protected-mode") == [
            b"bind",
            b"127.0.0.1 -::1",
            b"protected-mode",
            b"yes",
        ]
        for command in ("CONFIG SET dir /tmp", "CONFIG SET dbfilename x", "DEBUG SLEEP 0"):
            with pytest.raises(redis.ResponseError, match=r"protected config|not allowed"):
                server(*command.split())
        assert start("--port", 0, "--unixsocket", server.socket).returncode == 5
        assert server("PING") == b"PONG"


def test_protected_settings_can_be_opened(tmp_path):
    with our_process(enable_protected_configs="local") as server:
        server("CONFIG", "SET", "dir", str(tmp_path), "dbfilename", "x.rdb")
        assert server("CONFIG", "GET", "dir") == [b"dir", bytes(tmp_path)]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["--maxmemroy", "1"], 2, "unknown directive 'maxmemroy'\nDid you mean maxmemory?"),
        (["--import-mode", "yes"], 4, "import-mode: rdbserver does not support this"),
        (["/no/such.conf"], 5, "/no/such.conf: No such file"),
        (["--dir", "/no/such", "--port", "0"], 5, "/no/such: No such file"),
        (["-"], 2, "nowhere to listen"),
    ],
)
def test_a_failure_to_start(arguments, code, message):
    done = start(*arguments, input="port 0\n")
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (code, True, False)


def test_the_documented_commands_are_current():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/command-list"], text=True)
    assert (ROOT / "docs/server/commands.md").read_text() == printed
