"""Compares aoftool follow with a real replica, under load from redis-benchmark."""

import re
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.dumps import FOLDER
from benchmarks.measure import MIB, report
from tests.support.following import following, reached_offset
from tests.support.live import serving
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_8_8, free_port

REQUESTS = 5_000_000
SAMPLE_SECONDS = 0.05


def under_load(server, port, reached):
    """Returns the rate, and the longest time that `reached` took to catch up with the server's offset."""
    command = [
        REDIS_8_8.program("redis-benchmark"),
        "-p",
        port,
        "-P",
        16,
        "-t",
        "set",
        "-n",
        REQUESTS,
        "--csv",
    ]
    lag = 0
    with subprocess.Popen([*map(str, command), "-r", "100000"], stdout=subprocess.PIPE, text=True) as load:
        while load.poll() is None:
            goal, start = int(info(server, "master_repl_offset")), time.monotonic()
            wait_for(lambda goal=goal: (reached() or 0) >= goal)
            lag = max(lag, time.monotonic() - start)
            time.sleep(SAMPLE_SECONDS)
        return float(load.stdout.read().splitlines()[-1].split('"')[3]), lag


def main():
    archive = FOLDER / "archive"
    shutil.rmtree(archive, ignore_errors=True)
    with serving(REDIS_8_8, port=(port := free_port()), bind="127.0.0.1") as server:
        with serving(REDIS_8_8, replicaof=("127.0.0.1", port)) as replica:
            wait_for(lambda: info(replica, "master_link_status") == "up")
            peer_rate, peer_lag = under_load(server, port, lambda: int(info(replica, "master_repl_offset")))
        with following(f"redis://127.0.0.1:{port}", archive) as follower:
            follower.catch_up(server)
            rate, lag = under_load(server, port, lambda: reached_offset(archive))
            status = Path(f"/proc/{follower.process.pid}/status").read_text()
    detail = f"{rate:,.0f} a second against {peer_rate:,.0f} with a replica"
    report("follow: SET -P16", rate / peer_rate, "x", at_least=1, detail=detail)
    report("follow: longest lag", lag, "s", at_most=1, detail=f"the replica's was {peer_lag:.2f} s")
    report("follow: memory", int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / MIB, "MiB", at_most=100)
    shutil.rmtree(archive)
