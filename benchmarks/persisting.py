"""Compares rdbserver's AOF, loading, saving and forking with Redis 8.8's."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.dumps import FOLDER, dump_of, log_of
from benchmarks.measure import ROUNDS, report
from benchmarks.serving import load_command, rate
from tests.support.rdbserver import info, our_process, wait_for_children
from tests.support.servers import REDIS_8_8, ROOT, free_port, running

TURNS = min(ROUNDS, 3)


def redis(**settings):
    return running(REDIS_8_8, bind="127.0.0.1", sanitize_dump_payload="no", **settings)


@contextmanager
def directory_with(name=None, source=None):
    """Uses the project's disk, since the system's temporary directory may be in memory."""
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as directory:
        if name:
            Path(directory, name).hardlink_to(source)
        yield directory


def logging_rates(policies=("always", "everysec", "no")):
    for policy in policies:
        ports, settings = (free_port(), free_port()), {"appendonly": "yes", "appendfsync": policy}
        with (
            directory_with() as first,
            directory_with() as second,
            our_process(port=ports[0], dir=first, **settings) as ours,
            redis(port=ports[1], dir=second, **settings) as peer,
        ):
            for pipeline, target in ((1, 0.9), (16, 1.2)) if policy == "everysec" else ((1, 0.8), (16, 0.8)):
                rates = {ours: [], peer: []}
                for server, port in [*zip(rates, ports, strict=True)] * TURNS:
                    rates[server].append(rate(port, "set", pipeline))
                    wait_for_children(server)
                best, peers = map(max, rates.values())
                detail = f"{best:,.0f}/s against {peers:,.0f}/s"
                report(
                    f"SET -P {pipeline}, {policy}: speed", best / peers, "x", at_least=target, detail=detail
                )


def start_and_save(start, name, source, **settings):
    """Returns the seconds until the server answers, its memory at that time, and the seconds for SAVE."""
    with directory_with(name, source) as directory:
        began = time.perf_counter()
        with start(dir=directory, **settings) as server:
            loaded = time.perf_counter()
            if not settings:
                server("SAVE")
            return loaded - began, int(info(server, "used_memory_rss")), time.perf_counter() - loaded


def best_of(name, source, **settings):
    rounds = [
        [start_and_save(start, name, source, **settings) for start in (our_process, redis)]
        for _ in range(TURNS)
    ]
    return [[min(figures) for figures in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)]


def loading():
    def speed(what, ours, peer, target):
        report(
            f"{what}: speed", peer / ours, "x", at_least=target, detail=f"{ours:.2f} s against {peer:.2f} s"
        )

    ours, peer = best_of("dump.rdb", dump_of("mixed"))
    speed("loading mixed", ours[0], peer[0], 1)
    report(
        "loading mixed: memory",
        ours[1] / peer[1],
        "x",
        at_most=1.3,
        detail=f"{ours[1] >> 20} MiB against {peer[1] >> 20}",
    )
    speed("SAVE of mixed", ours[2], peer[2], 1)
    ours, peer = best_of("appendonly.aof", log_of(), appendonly="yes")
    speed("loading aof", ours[0], peer[0], 1.2)


def forking():
    port = free_port()
    for workload in ("strings", "mixed"):
        with our_process(port=port) as server:
            if workload == "strings":
                flags = ["-P", 16, "-r", 2**31 - 1, "-n", 2_001_000, "-d", 20, "-t", "set"]
                subprocess.run(load_command(port, *flags), stdout=subprocess.DEVNULL, check=True)
            else:
                command = [sys.executable, ROOT / "benchmarks/workloads.py", "mixed", "2000000"]
                with subprocess.Popen(command, stdout=subprocess.PIPE) as commands:
                    subprocess.run(
                        server.cli("--pipe"), stdin=commands.stdout, stdout=subprocess.DEVNULL, check=True
                    )
            server("BGSAVE")
            while info(server, "rdb_bgsave_in_progress") == "1":
                time.sleep(0.5)
            share = int(info(server, "rdb_last_cow_size")) / int(info(server, "used_memory_rss"))
            detail = f"in {info(server, 'rdb_last_bgsave_time_sec')} s"
            report(f"BGSAVE of 2M {workload}: dirtied", 100 * share, "%", at_most=3, detail=detail)


def main():
    logging_rates()
    loading()
    forking()
