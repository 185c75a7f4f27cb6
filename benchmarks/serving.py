"""Compares rdbserver with Redis 8.8 under redis-benchmark, and measures its pauses and memory."""

import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.measure import ROUNDS, report
from server.core.engine import Engine
from tests.support.rdbserver import our_process
from tests.support.servers import REDIS_8_8, ROOT, free_port, running

RUNS = [("set", 1, 0.9), ("get", 1, 0.9), *((test, 1, 0.8) for test in ("incr", "lpush", "hset", "zadd"))]
RUNS += [(test, 16, 0.9) for test in ("set", "get")]
REQUESTS = {1: 200_000, 16: 2_000_000}
GROWTH_KEYS = 5_000_000


def load_command(port, *flags):
    return [str(word) for word in (REDIS_8_8.program("redis-benchmark"), "-p", port, "--csv", *flags)]


def rate(port, test, pipeline):
    flags = ["-c", 50, "-r", 1_000_000, "-n", REQUESTS[pipeline], "-P", pipeline, "-t", test]
    return float(
        subprocess.check_output(load_command(port, *flags)).splitlines()[1].split(b",")[1].strip(b'"')
    )


def throughput():
    our_port, peer_port = free_port(), free_port()
    with our_process(port=our_port), running(REDIS_8_8, port=peer_port, bind="127.0.0.1"):
        for test, pipeline, target in RUNS:
            rounds = [
                [rate(port, test, pipeline) for port in (our_port, peer_port)] for _ in range(min(ROUNDS, 3))
            ]
            ours, peer = map(max, zip(*rounds, strict=True))
            what = f"{test.upper()} -P {pipeline}: speed"
            report(what, ours / peer, "x", at_least=target, detail=f"{ours:,.0f}/s against {peer:,.0f}/s")


def longest_pause(server, port):
    """Returns the slowest of one PING each millisecond, while pipelined SETs of new keys fill the server."""
    flags = ["-c", 4, "-P", 16, "-r", 2**31 - 1, "-n", GROWTH_KEYS * 101 // 100, "-t", "set"]
    longest = 0
    with subprocess.Popen(load_command(port, *flags), stdout=subprocess.DEVNULL) as load:
        while load.poll() is None:
            start = time.perf_counter()
            server("PING")
            longest = max(longest, time.perf_counter() - start)
            time.sleep(0.001)
    assert server("DBSIZE") >= GROWTH_KEYS
    return 1000 * longest


def longest_step():
    """Counts only the processor's time, which leaves out the waits for a core on a small machine."""
    db, longest = Engine().databases[0], 0
    for start in range(0, GROWTH_KEYS, 16):
        before = time.thread_time()
        for number in range(start, start + 16):
            db.put(b"key:%012d" % number, b"xxx")
        longest = max(longest, time.thread_time() - before)
    db.detach()
    return 1000 * longest


def pauses():
    report("growing to 5M keys: longest 16 writes", longest_step(), "ms", at_most=5)
    port = free_port()
    with running(REDIS_8_8, port=port, bind="127.0.0.1") as peer:
        detail = f"against {longest_pause(peer, port):.1f} ms"
    with our_process(port=port) as ours:
        report("growing to 5M keys: longest pause", longest_pause(ours, port), "ms", at_most=5, detail=detail)


def memory_field(server, name):
    return int(server("INFO", "memory").partition(f"{name}:".encode())[2].split()[0])


def resident(server):
    server("BLPOP", "none", 0.3)  # Redis measures its memory on a timer.
    return memory_field(server, "used_memory_rss")


def growth(start, commands):
    """Returns the resident size and `used_memory` that the data adds, when written and when loaded."""
    with tempfile.TemporaryDirectory() as directory:
        with start(dir=directory) as server:
            empty = resident(server)
            server.pipe(commands)
            written = resident(server) - empty, memory_field(server, "used_memory")
            server("SAVE")
        with start(dir=directory) as server:
            return written, (resident(server) - empty, memory_field(server, "used_memory"))


def memory():
    for workload, count in (("small", 1_000_000), ("mixed", 300_000), ("big", 300_000)):
        commands = subprocess.check_output(
            [sys.executable, ROOT / "benchmarks/workloads.py", workload, str(count)]
        )
        ours, peers = growth(our_process, commands), growth(partial(running, REDIS_8_8), commands)
        for how, (size, estimate), (peer, _) in zip(("written", "loaded"), ours, peers, strict=True):
            detail = f"{size >> 20} MiB against {peer >> 20}"
            report(f"{workload}, {how}: memory", size / peer, "x", at_most=1.3, detail=detail)
            report(f"{workload}, {how}: RSS over estimate", size / estimate, "x", at_most=1.25)


def main():
    throughput()
    pauses()
    memory()
