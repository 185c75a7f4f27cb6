"""Compares aoftool follow with a real replica under load from redis-benchmark, and times its copy."""

import json
import re
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import botocore.exceptions

from benchmarks.dumps import FOLDER
from benchmarks.measure import MIB, report
from rdbkit.io.encryption import new_key_pair
from tests.support.buckets import s3_server
from tests.support.following import following, now_ms, reached_offset
from tests.support.live import serving
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_8_8, free_port

REQUESTS = 5_000_000
SAMPLE_SECONDS = 0.05
COPY_SAMPLE_SECONDS = 0.25
IDLE_SECONDS = 7


def load_on(port):
    words = "-p", port, "-P", 16, "-t", "set", "-n", REQUESTS, "-r", 100_000, "--csv"
    command = [*map(str, (REDIS_8_8.program("redis-benchmark"), *words))]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def peak_mib(follower):
    status = Path(f"/proc/{follower.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / MIB


def under_load(server, port, reached):
    """Returns the rate, and the longest time that `reached` took to catch up with the server's offset."""
    lag = 0
    with load_on(port) as load:
        while load.poll() is None:
            goal, start = int(info(server, "master_repl_offset")), time.monotonic()
            wait_for(lambda goal=goal: (reached() or 0) >= goal)
            lag = max(lag, time.monotonic() - start)
            time.sleep(SAMPLE_SECONDS)
        return float(load.stdout.read().splitlines()[-1].split('"')[3]), lag


def moment_in(bucket):
    """Returns the last moment that a reader would find in the copy, or None. It asks only the store."""
    names = bucket.names()
    with suppress(ValueError, botocore.exceptions.ClientError):  # The index is not there yet, or is replaced.
        last = json.loads(bucket.get(max(each for each in names if each.startswith("index/"))))["segments"][
            -1
        ]
        chunks = (each for each in names if each.startswith(f"{last['number']:010}-{last['first_ms']}.tail/"))
        return last["last_ms"] or max(int(each.split("-")[-2]) for each in chunks)
    return None


def measure_copy(server, port, archive):
    """The load is followed by some idle seconds, in which the copy must keep up too."""
    with s3_server() as s3:
        flags = "--copy-to", (bucket := s3.another()).url, "--encrypt-to", new_key_pair()[0]
        with following(f"redis://127.0.0.1:{port}", archive, *flags, **bucket.environment) as follower:
            wait_for(lambda: moment_in(bucket))
            lags, busy_at = [], time.monotonic()
            with load_on(port) as load:
                while time.monotonic() < busy_at + IDLE_SECONDS:
                    busy_at = time.monotonic() if load.poll() is None else busy_at
                    reached_ms = wait_for(lambda: moment_in(bucket))
                    lags.append((now_ms() - reached_ms) / 1000)
                    time.sleep(COPY_SAMPLE_SECONDS)
                rate = float(load.stdout.read().splitlines()[-1].split('"')[3])
            memory = peak_mib(follower)
    detail = f"the median was {sorted(lags)[len(lags) // 2]:.1f} s, at {rate:,.0f} a second"
    report("follow, encrypted to S3: longest lag", max(lags), "s", at_most=10, detail=detail)
    report("follow, encrypted to S3: memory", memory, "MiB", at_most=200)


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
            memory = peak_mib(follower)
        shutil.rmtree(archive)
        measure_copy(server, port, archive)
    detail = f"{rate:,.0f} a second against {peer_rate:,.0f} with a replica"
    report("follow: SET -P16", rate / peer_rate, "x", at_least=1, detail=detail)
    report("follow: longest lag", lag, "s", at_most=1, detail=f"the replica's was {peer_lag:.2f} s")
    report("follow: memory", memory, "MiB", at_most=100)
    shutil.rmtree(archive)
