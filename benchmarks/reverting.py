"""Times `aoftool revert` of 100,000 hashes on loopback, on one server and on a cluster's node."""

import tempfile
from pathlib import Path

from benchmarks.measure import AOFTOOL, MIB, report
from benchmarks.replaying import BUDGET_MIB, all_processes
from tests.support.clusters import cluster_of
from tests.support.live import on_loopback
from tests.support.servers import REDIS_8_8

KEYS = 100_000
LOGGING = {"appendonly": "yes", "auto_aof_rewrite_percentage": 0, "sanitize_dump_payload": "no"}


def measure(name, server):
    keys = [f"user:{number}" for number in range(KEYS)]
    server.pipeline([("HSET", key, "name", key, "mail", f"{key}@example.com", "visits", 7) for key in keys])
    (part,) = server.directory.glob("appendonlydir/*.incr.aof")
    window = ("--from", f"{part.name}:{part.stat().st_size}")
    server.pipeline([("HSET", key, "name", "broken") for key in keys])
    with tempfile.TemporaryDirectory() as folder:
        flags = (
            "--to",
            f"redis://127.0.0.1:{server.port}",
            "--rollback",
            Path(folder, "rollback"),
            "--quiet",
        )
        cost = all_processes(AOFTOOL, "revert", server.directory, *window, *flags)
    assert server.pipeline([("HGET", key, "name") for key in keys]) == [key.encode() for key in keys]
    report(f"{name}: time", cost.seconds, "s", at_most=15)
    report(f"{name}: memory", cost.peak_bytes / MIB, "MiB", at_most=BUDGET_MIB)


def main():
    with on_loopback(REDIS_8_8, **LOGGING) as server:
        measure("revert", server)
    with cluster_of(REDIS_8_8, 1, **LOGGING) as cluster:
        measure("revert in a cluster", cluster.masters[0])
