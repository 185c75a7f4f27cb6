"""Compares our estimates of memory with a real server's own figures."""

import csv
import io
from itertools import islice
from random import Random

from benchmarks import workloads
from tests.support.programs import rdbtool
from tests.support.rdbserver import info, wait_for
from tests.support.servers import REDIS_7_4, REDIS_8_8, VALKEY_9_1, running
from tests.support.wire import request

CALIBRATED = (REDIS_7_4, REDIS_8_8, VALKEY_9_1)
KEYS_ASKED = 5000


def _used(server):
    """Less the buffers of clients, and once its tables have grown."""
    wait_for(lambda: info(server, "mem_overhead_db_hashtable_rehashing") == "0")
    wait_for(lambda: info(server, "connected_clients") == "1")
    return int(info(server, "used_memory")) - int(info(server, "mem_clients_normal"))


def _accuracy(server, growth, dump, *flags):
    total = rdbtool("inspect", dump, "--json", *flags).json["memory_bytes"]
    rows = list(csv.DictReader(io.StringIO(rdbtool("dump", dump, "--format", "csv", *flags).text)))
    asked = Random(1).sample(rows, min(KEYS_ASKED, len(rows)))
    ratios = [int(row["memory_bytes"]) / server("MEMORY", "USAGE", row["key"], "SAMPLES", 0) for row in asked]
    return total / growth - 1, sum(abs(ratio - 1) <= 0.1 for ratio in ratios) / len(ratios)


def accuracies(release, workload, count):
    """Gives the error of the total and the share of keys within 10%, both as written and as loaded."""
    with running(release) as writer:
        empty, commands = _used(writer), getattr(workloads, workload)(count, Random(1))
        while batch := b"".join(request(*argv) for argv in islice(commands, 100_000)):
            writer.pipe(batch)
        writer("SAVE")
        dump = writer.directory / "dump.rdb"
        if workload == "big":  # Lookups finish the growth of its tables, which exist twice until then.
            touch = "for _ = 1, ARGV[1] do redis.call('HGET', 'big:hash', '') "
            touch += "redis.call('SISMEMBER', 'big:set', '') redis.call('ZSCORE', 'big:zset', '') end"
            writer("EVAL", touch, 0, count)
        written = _accuracy(writer, _used(writer) - empty, dump)
        with running(release, dump) as loader:
            return written, _accuracy(loader, _used(loader) - empty, dump, "--target", release.target)
