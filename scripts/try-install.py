"""Runs the main jobs with the installed programs, in a scratch directory. The argument is `fixtures/`."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS = """
rdbtool inspect dump.rdb --quiet --html report.html
rdbtool dump dump.rdb --format resp -o commands.zst
rdbtool verify dump.rdb --min-keys 1
rdbtool backup dump.rdb backups --full-every 1d --cache-dir cache
rdbtool backup dump.rdb backups --full-every 1d --cache-dir cache
rdbtool restore backups --dir data --appendonly --quiet
aoftool repair data --in-place
rdbtool diff dump.rdb data
aoftool inspect log.aof --quiet
aoftool replay log.aof -o replayed.rdb
"""


def run(line, directory):
    return subprocess.run(shlex.split(line), cwd=directory, check=True, stdout=subprocess.PIPE).stdout


def try_server(directory):
    """A script also shows that the kernels find Lua's functions in this platform's lupa."""
    address = str(directory / "socket")
    with subprocess.Popen(
        ["rdbserver", "--port", "0", "--unixsocket", address],
        cwd=directory / "served",
        stdout=subprocess.DEVNULL,
    ) as server:
        try:
            deadline = time.monotonic() + 60
            with socket.socket(socket.AF_UNIX) as client:
                while client.connect_ex(address):
                    assert server.poll() is None, "The server has ended."
                    assert time.monotonic() < deadline, "The server does not listen."
                    time.sleep(0.02)
                client.sendall(b"EVAL \"return redis.call('SET', 'k', ('abc'):match('b.'))\" 0\r\n")
                assert client.recv(100) == b"+OK\r\n"
            assert json.loads(run(f"rdbtool dump unix://{address}", directory))["value"] == "bc"
        finally:
            server.terminate()


with tempfile.TemporaryDirectory() as name:
    scratch, fixtures = Path(name), Path(sys.argv[1])
    shutil.copy(fixtures / "redis-8.8.0.rdb", scratch / "dump.rdb")
    shutil.copy(fixtures / "sealed-v1.aof", scratch / "log.aof")
    (scratch / "served").mkdir()
    for job in JOBS.strip().splitlines():
        run(job, scratch)
    try_server(scratch)
print("The installed programs work.")
